file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
keep_this_platform(sources)
add_executable(unit_tests ${sources})
target_include_directories(unit_tests PRIVATE ${PROJECT_SOURCE_DIR}/src .)
target_link_libraries(unit_tests PRIVATE tensorferry::tensorferry fmt::fmt GTest::gtest_main)
target_compile_options(unit_tests PRIVATE -O1)  # Halves the time to build them.
# These files are compiled apart, because the scalar encoders and decoders are both named after their encodings.
file(GLOB scalar_sources encodings/scalar_*.cc)
set_source_files_properties(${scalar_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
compile_in_batches(unit_tests 10)
add_test(NAME unit_tests COMMAND unit_tests)
