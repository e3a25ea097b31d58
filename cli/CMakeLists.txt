add_executable(tensorferry_cli main.cc arguments.cc process.cc progress_bar.cc)
target_link_libraries(tensorferry_cli PRIVATE tensorferry::tensorferry CLI11::CLI11 fmt::fmt)
set_target_properties(tensorferry_cli PROPERTIES OUTPUT_NAME tensorferry RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
