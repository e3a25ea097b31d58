find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)  # nanobind's own sources are not ours to lint.
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_DOMAIN tensorferry NB_SUPPRESS_WARNINGS
  src/arrays.cc src/checks.cc src/edit.cc src/gil.cc src/jobs.cc src/module.cc src/rasters.cc src/sbs.cc
  src/sources.cc src/translate.cc)
target_link_libraries(_core PRIVATE tensorferry::tensorferry)
set_target_properties(_core PROPERTIES EXPORT_COMPILE_COMMANDS ON)
compile_in_batches(_core 5)
get_directory_property(targets BUILDSYSTEM_TARGETS)
list(REMOVE_ITEM targets _core)
foreach(target ${targets})
  target_compile_options(${target} PRIVATE -w)
endforeach()

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION tensorferry)
else()
  # The extension goes beside the Python source, so that the package imports with this folder on the path.
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/tensorferry)
endif()
