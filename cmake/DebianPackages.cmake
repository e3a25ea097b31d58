# `cpack` makes two packages: tensorferry, the program, and libtensorferry-dev.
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
set(CPACK_DEBIAN_LIBRARY_DESCRIPTION "The static C++20 library, its headers and its CMake package.")
list(JOIN tensorferry_codec_packages ", " codec_packages)
set(CPACK_DEBIAN_LIBRARY_PACKAGE_DEPENDS "libhwy-dev, zlib1g-dev, libfmt-dev, libpugixml-dev, ${codec_packages}")
set(CPACK_DEBIAN_LIBRARY_PACKAGE_RECOMMENDS ${CPACK_DEBIAN_PROGRAM_PACKAGE_RECOMMENDS})
include(CPack)
