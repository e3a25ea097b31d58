# What every target needs from MinGW, in a cross-build and in a build on Windows itself.
enable_language(RC)

# A folder's translation unit has more sections than an ordinary object file holds.
add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-Wa,-mbig-obj>)
# GCC keeps AVX vectors on a stack that it does not align for them, so the assembler makes their moves unaligned ones.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wa,-muse-unaligned-vector-move>)

# Programs and DLLs hold the compiler's runtime, so they import only Windows' own DLLs. Each thread of a program gets as
# much stack as on Linux.
add_link_options(-static LINKER:--stack,8388608 LINKER:--no-insert-timestamp)

function(add_program_resources target)
  set(folder ${PROJECT_SOURCE_DIR}/cli/windows)
  configure_file(${folder}/tensorferry.rc.in tensorferry.rc @ONLY)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/tensorferry.rc)
  set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/tensorferry.rc TARGET_DIRECTORY ${target} PROPERTIES
    OBJECT_DEPENDS ${folder}/tensorferry.manifest)
endfunction()
