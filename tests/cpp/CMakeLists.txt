file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(unit_tests ${sources})
target_include_directories(unit_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(unit_tests PRIVATE tensorferry::tensorferry fmt::fmt GTest::gtest_main)
target_compile_options(unit_tests PRIVATE -O1)  # Halves the time to build them.
add_test(NAME unit_tests COMMAND unit_tests)
