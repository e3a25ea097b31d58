# Builds with the project, or by itself against an installed tensorferry.
cmake_minimum_required(VERSION 3.22)
project(tensorferry_examples LANGUAGES CXX)
if(PROJECT_IS_TOP_LEVEL)
  find_package(tensorferry REQUIRED)
endif()

foreach(example write_model tensor_ranges)
  add_executable(${example} ${example}.cc)
  target_link_libraries(${example} PRIVATE tensorferry::tensorferry)
endforeach()
