# Builds with the project, or by itself against an installed tensorferry.
cmake_minimum_required(VERSION 3.22)
project(tensorferry_examples LANGUAGES CXX)
if(PROJECT_IS_TOP_LEVEL)
  find_package(tensorferry REQUIRED)
endif()

set(examples tensor_ranges)
if(NOT TENSORFERRY_SMALL)
  list(APPEND examples write_model)
endif()
foreach(example ${examples})
  add_executable(${example} ${example}.cc)
  target_link_libraries(${example} PRIVATE tensorferry::tensorferry)
endforeach()

# The project's own build declares the C example only for clang-tidy; the tests build it from an installation.
if(TARGET tensorferry::c AND (PROJECT_IS_TOP_LEVEL OR NOT CMAKE_CROSSCOMPILING))
  enable_language(C)
  add_executable(load_model load_model.c)
  target_link_libraries(load_model PRIVATE tensorferry::c)
  set_target_properties(load_model PROPERTIES C_STANDARD 99 EXCLUDE_FROM_ALL $<NOT:$<BOOL:${PROJECT_IS_TOP_LEVEL}>>)
endif()

# GGML_ROOT is a prefix in which ggml is installed, such as conda-forge's llama.cpp.
if(GGML_ROOT)
  find_library(GGML_BASE ggml-base PATHS ${GGML_ROOT}/lib NO_DEFAULT_PATH NO_CACHE REQUIRED)
  find_library(GGML_CPU ggml-cpu PATHS ${GGML_ROOT}/lib NO_DEFAULT_PATH NO_CACHE REQUIRED)
  add_executable(ggml_matmul ggml_matmul.cc)
  target_compile_options(ggml_matmul PRIVATE -idirafter ${GGML_ROOT}/include)
  # ggml's folder may have its own zlib, and a newer C++ runtime than the linker sees.
  target_link_libraries(ggml_matmul PRIVATE tensorferry::tensorferry
    "-Wl,${GGML_CPU},${GGML_BASE},-rpath,${GGML_ROOT}/lib,--allow-shlib-undefined")
endif()
