# `cpack` makes three packages: tensorferry, the program; libtensorferry0, the shared library; and libtensorferry-dev.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The tensorferry authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Moves tensors between file formats: exactly, in constant memory")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)

set(CPACK_DEBIAN_PROGRAM_PACKAGE_NAME tensorferry)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PROGRAM_DESCRIPTION "Converts, quantizes, compares and verifies safetensors, NumPy, PyTorch, GGUF,
SBS, Core ML and GeoTIFF files.")
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_RECOMMENDS "libcurl4, ca-certificates")  # For URLs.

set(CPACK_DEBIAN_LIBRARY_PACKAGE_NAME libtensorferry-dev)
set(CPACK_DEBIAN_LIBRARY_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_LIBRARY_DESCRIPTION "The headers for C and C++20, the static C++ library, and the files for
pkg-config and CMake.")
list(JOIN tensorferry_codec_packages ", " codec_packages)
set(CPACK_DEBIAN_LIBRARY_PACKAGE_DEPENDS "libhwy-dev, zlib1g-dev, libfmt-dev, libpugixml-dev, ${codec_packages}")
set(CPACK_DEBIAN_LIBRARY_PACKAGE_RECOMMENDS ${CPACK_DEBIAN_PROGRAM_PACKAGE_RECOMMENDS})

if(TARGET tensorferry_c)
  get_target_property(abi_version tensorferry_c SOVERSION)
  set(CPACK_DEBIAN_RUNTIME_PACKAGE_NAME libtensorferry${abi_version})
  set(CPACK_DEBIAN_RUNTIME_PACKAGE_SECTION libs)
  set(CPACK_DEBIAN_RUNTIME_DESCRIPTION "The shared library with the C API.")
  set(CPACK_DEBIAN_RUNTIME_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_RUNTIME_PACKAGE_RECOMMENDS ${CPACK_DEBIAN_PROGRAM_PACKAGE_RECOMMENDS})
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
  string(APPEND CPACK_DEBIAN_LIBRARY_PACKAGE_DEPENDS ", ${CPACK_DEBIAN_RUNTIME_PACKAGE_NAME} (= ${PROJECT_VERSION})")
endif()
include(CPack)
