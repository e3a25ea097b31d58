add_executable(fuzzer bundle.cc main.cc mutator.cc targets.cc)
target_include_directories(fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(fuzzer PRIVATE tensorferry::tensorferry fmt::fmt nlohmann_json::nlohmann_json)
compile_in_batches(fuzzer 10)
if(TENSORFERRY_FUZZ)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
else()
  set_target_properties(fuzzer PROPERTIES EXCLUDE_FROM_ALL ON)  # The target exists only so that clang-tidy sees it.
endif()
