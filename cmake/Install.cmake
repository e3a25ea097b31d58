include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tensorferry)
set(version_file ${PROJECT_BINARY_DIR}/tensorferryConfigVersion.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY AnyNewerVersion)
set(config_file ${PROJECT_BINARY_DIR}/package/tensorferryConfig.cmake)
configure_file(cmake/tensorferryConfig.cmake.in ${config_file} @ONLY)

# The file finds its prefix from its own place, so the prefix can be chosen, or moved, after configuring.
function(install_pkg_config_file)
  if(IS_ABSOLUTE ${CMAKE_INSTALL_LIBDIR})
    set(pc_prefix ${CMAKE_INSTALL_PREFIX})
  else()
    string(REGEX REPLACE "[^/]+" ".." upwards ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
    set(pc_prefix "\${pcfiledir}/${upwards}")
  endif()
  set(pc_libdir "\${prefix}")
  set(pc_includedir "\${prefix}")
  cmake_path(APPEND pc_libdir ${CMAKE_INSTALL_LIBDIR})
  cmake_path(APPEND pc_includedir ${CMAKE_INSTALL_INCLUDEDIR})
  set(folder ${PROJECT_BINARY_DIR}/pkgconfig)
  configure_file(${PROJECT_SOURCE_DIR}/c/tensorferry.pc.in ${folder}/system/tensorferry.pc @ONLY)
  if(NOT WIN32)
    set(pc_rpath " -Wl,-rpath,\${libdir}")
  endif()
  configure_file(${PROJECT_SOURCE_DIR}/c/tensorferry.pc.in ${folder}/elsewhere/tensorferry.pc @ONLY)

  # A program needs a run path under any prefix but the system's own. `cmake --install` may still change the prefix.
  string(CONFIGURE [[
    set(pc_file "@folder@/elsewhere/tensorferry.pc")
    if(CMAKE_INSTALL_PREFIX STREQUAL "/usr")
      set(pc_file "@folder@/system/tensorferry.pc")
    endif()
    set(pc_folder "${CMAKE_INSTALL_PREFIX}/")
    cmake_path(APPEND pc_folder "@CMAKE_INSTALL_LIBDIR@" pkgconfig)
    file(INSTALL "${pc_file}" DESTINATION "${pc_folder}")
  ]] script @ONLY)
  install(CODE "${script}" COMPONENT library)
endfunction()

if(TARGET tensorferry_cli)
  install(TARGETS tensorferry_cli COMPONENT program)
  set(completions ${PROJECT_SOURCE_DIR}/cli/completions/tensorferry)
  install(FILES ${completions}.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME tensorferry
    COMPONENT program)
  install(FILES ${completions}.zsh DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions RENAME _tensorferry
    COMPONENT program)
  install(FILES ${completions}.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d COMPONENT program)
  install(FILES README.md LICENSE NOTICE TYPE DOC COMPONENT program)
  install(DIRECTORY docs TYPE DOC COMPONENT program)
else()
  install(FILES LICENSE NOTICE TYPE DOC COMPONENT library)
endif()

install(TARGETS tensorferry EXPORT tensorferryTargets COMPONENT library)
if(TARGET tensorferry_c)
  install(TARGETS tensorferry_c EXPORT tensorferryTargets
    LIBRARY COMPONENT runtime NAMELINK_COMPONENT library
    RUNTIME COMPONENT runtime
    ARCHIVE COMPONENT library)
  install_pkg_config_file()
endif()
install(DIRECTORY include/tensorferry TYPE INCLUDE COMPONENT library PATTERN detail EXCLUDE)
install(EXPORT tensorferryTargets NAMESPACE tensorferry:: DESTINATION ${package_dir} COMPONENT library)
# The GPU bundle links its extension to the library where it was built.
export(EXPORT tensorferryTargets NAMESPACE tensorferry:: FILE ${PROJECT_BINARY_DIR}/tensorferryTargets.cmake)
install(FILES ${config_file} cmake/CodecLibraries.cmake ${version_file} DESTINATION ${package_dir}
  COMPONENT library)
