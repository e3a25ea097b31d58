include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tensorferry)
set(version_file ${PROJECT_BINARY_DIR}/tensorferryConfigVersion.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY AnyNewerVersion)

install(TARGETS tensorferry_cli COMPONENT program)
set(completions ${PROJECT_SOURCE_DIR}/cli/completions/tensorferry)
install(FILES ${completions}.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME tensorferry
  COMPONENT program)
install(FILES ${completions}.zsh DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions RENAME _tensorferry
  COMPONENT program)
install(FILES ${completions}.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d COMPONENT program)
install(FILES README.md LICENSE NOTICE TYPE DOC COMPONENT program)
install(DIRECTORY docs TYPE DOC COMPONENT program)

install(TARGETS tensorferry EXPORT tensorferryTargets COMPONENT library)
install(DIRECTORY include/tensorferry TYPE INCLUDE COMPONENT library PATTERN detail EXCLUDE)
install(EXPORT tensorferryTargets NAMESPACE tensorferry:: DESTINATION ${package_dir} COMPONENT library)
# The GPU bundle links its extension to the library where it was built.
export(EXPORT tensorferryTargets NAMESPACE tensorferry:: FILE ${PROJECT_BINARY_DIR}/tensorferryTargets.cmake)
install(FILES cmake/tensorferryConfig.cmake cmake/CodecLibraries.cmake ${version_file} DESTINATION ${package_dir}
  COMPONENT library)
