# Code that is particular to an operating system lies in subfolders that are named after it. "posix" is what Linux and
# macOS share.
if(WIN32)
  set(tensorferry_other_platforms "posix|linux|macos")
elseif(APPLE)
  set(tensorferry_other_platforms "linux|windows")
else()
  set(tensorferry_other_platforms "macos|windows")
endif()

# Removes other systems' files from a list of sources. This system's files are compiled apart from the rest of their
# folder, so that the macros of the system's headers stay in them.
function(keep_this_platform list)
  set(kept "")
  foreach(source ${${list}})
    if(NOT source MATCHES "/(${tensorferry_other_platforms})/[^/]+$")
      list(APPEND kept ${source})
    endif()
    if(source MATCHES "/(posix|linux|macos|windows)/[^/]+$")
      set_source_files_properties(${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
    endif()
  endforeach()
  set(${list} ${kept} PARENT_SCOPE)
endfunction()

function(link_system_libraries target)
  if(WIN32)
    target_link_libraries(${target} PRIVATE advapi32 shell32 ws2_32)
  elseif(APPLE)
    target_link_libraries(${target} PRIVATE iconv)
  endif()
endfunction()
