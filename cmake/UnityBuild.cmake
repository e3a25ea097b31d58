# Most of the time that a source takes to compile goes to the standard library, fmt and nlohmann-json, so sources are
# compiled several at a time. Two files of one unit therefore cannot define the same name, even in anonymous namespaces.
# `./dev test-all` checks that each file also compiles by itself.

# Compiles a target's sources in units of `size` files.
function(compile_in_batches target size)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${TENSORFERRY_UNITY} UNITY_BUILD_BATCH_SIZE ${size})
  # g++ takes a source that a unit includes for a header, whose classes should not use anonymous types.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endfunction()

# Compiles each folder of the current one, and each format's, as one unit, unless a source's property TENSORFERRY_UNIT
# names another. A file of Highway kernels stays alone, since it includes itself once for each SIMD target.
function(compile_by_folder target)
  compile_in_batches(${target} 0)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    file(STRINGS ${source} includes_itself REGEX "hwy/foreach_target.h" LIMIT_COUNT 1)
    file(RELATIVE_PATH path ${CMAKE_CURRENT_SOURCE_DIR} ${source})
    get_source_file_property(unit ${source} TENSORFERRY_UNIT)
    if(NOT unit AND path MATCHES "^(formats/)?([a-z_]+)/")
      set(unit ${CMAKE_MATCH_2})
    endif()
    if(unit AND NOT includes_itself)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${unit})
    endif()
  endforeach()
endfunction()
