# An engine that embeds the small library. It has its own JSON target, and flags that would change our results.
cmake_minimum_required(VERSION 3.22)
project(engine LANGUAGES CXX)
add_compile_options(-ffast-math -march=native)
add_library(own_json INTERFACE)
add_library(nlohmann_json::nlohmann_json ALIAS own_json)

include(FetchContent)
set(TENSORFERRY_SMALL ON)
FetchContent_Declare(tensorferry SOURCE_DIR ${PROJECT_SOURCE_DIR}/../../..)
FetchContent_MakeAvailable(tensorferry)

add_executable(engine ../transcript.cc)
target_link_libraries(engine PRIVATE tensorferry::tensorferry)
install(TARGETS engine)
