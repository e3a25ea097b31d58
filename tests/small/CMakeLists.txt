# Builds with the full library's tests, or by itself against an installed small library.
cmake_minimum_required(VERSION 3.22)
project(tensorferry_transcript LANGUAGES CXX)
add_executable(transcript transcript.cc)
target_link_libraries(transcript PRIVATE tensorferry::tensorferry)
if(PROJECT_IS_TOP_LEVEL)
  find_package(tensorferry REQUIRED)
  return()
endif()
set_target_properties(transcript PROPERTIES EXCLUDE_FROM_ALL ON)

# Nothing links these objects. They show in every build of the tests whether src/small still fits the headers.
file(GLOB stand_ins CONFIGURE_DEPENDS ${tensorferry_SOURCE_DIR}/src/small/*.cc)
add_library(small_stand_ins OBJECT ${stand_ins})
target_include_directories(small_stand_ins PRIVATE ${tensorferry_SOURCE_DIR}/src ${tensorferry_SOURCE_DIR}/include)
target_link_libraries(small_stand_ins PRIVATE fmt::fmt ZLIB::ZLIB)
target_compile_options(small_stand_ins PRIVATE -O0)
compile_in_batches(small_stand_ins 0)
