add_executable(hold_open hold_open.cc)

add_executable(faulty faults.cc ${PROJECT_SOURCE_DIR}/cli/handoff_no_coreml.cc)
target_link_libraries(faulty PRIVATE tensorferry_commands)
