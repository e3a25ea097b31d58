# The extension uses the stable ABI where scikit-build-core asks for it, which is from Python 3.12 on.
if(NOT TARGET Python::Module)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)  # nanobind's own sources are not ours to lint.
find_package(nanobind CONFIG REQUIRED NO_CMAKE_FIND_ROOT_PATH)

if(WIN32)
  set(system windows)
  # Before 3.12, Python's headers define this only for MSVC, and without it lay out their types for 32-bit Windows.
  add_compile_definitions(MS_WIN64=)
else()
  set(system posix)
endif()
nanobind_add_module(_core STABLE_ABI NB_DOMAIN tensorferry NB_SUPPRESS_WARNINGS
  src/arrays.cc src/checks.cc src/edit.cc src/gil.cc src/jobs.cc src/module.cc src/rasters.cc src/sbs.cc
  src/sources.cc src/translate.cc src/${system}/descriptor.cc)
target_link_libraries(_core PRIVATE tensorferry::tensorferry)
set_target_properties(_core PROPERTIES EXPORT_COMPILE_COMMANDS ON)
compile_in_batches(_core 6)
set_source_files_properties(src/windows/descriptor.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
get_directory_property(targets BUILDSYSTEM_TARGETS)
list(REMOVE_ITEM targets _core)
foreach(target ${targets})
  target_compile_options(${target} PRIVATE -w)
endforeach()

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION tensorferry)
  # The extension holds nanobind, and the hash map that nanobind uses, whose licence is the first comment of its header.
  set(licences ${SKBUILD_METADATA_DIR}/licenses)
  file(GLOB nanobind_licence ${NB_DIR}/../nanobind-*.dist-info/licenses/LICENSE)
  if(nanobind_licence)
    install(FILES ${nanobind_licence} DESTINATION ${licences} RENAME nanobind)
  endif()
  if(EXISTS ${NB_DIR}/ext/robin_map)
    file(READ ${NB_DIR}/ext/robin_map/include/tsl/robin_map.h header)
    string(REGEX MATCH "^[^#]*" comment "${header}")
    file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/robin-map "${comment}")
    install(FILES ${CMAKE_CURRENT_BINARY_DIR}/robin-map DESTINATION ${licences})
  endif()
elseif(NOT CMAKE_CROSSCOMPILING)
  # The extension goes beside the Python source, so that the package imports with this folder on the path.
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/tensorferry)
endif()
