# These tests are a separate program, because the doubles must be loaded in it from its start.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(device_tests ${sources})
target_include_directories(device_tests PRIVATE ../cpp)
target_link_libraries(device_tests PRIVATE
  tensorferry::tensorferry fmt::fmt GTest::gtest_main -Wl,--no-as-needed nvtiff_double)
target_compile_options(device_tests PRIVATE -O1)
compile_in_batches(device_tests 10)
add_test(NAME device_tests COMMAND device_tests)
