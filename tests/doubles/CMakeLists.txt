# Their handles are void pointers, where the callers have opaque types. C cannot tell, but this sanitizer would.
add_compile_options($<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)

# They have the real libraries' names, so the product finds them as it would those, and knows nothing of them.
add_library(cuda_double SHARED cuda.cc machine.cc)
target_include_directories(cuda_double PUBLIC . ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
set_target_properties(cuda_double PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

add_library(nvtiff_double SHARED nvtiff.cc)
target_link_libraries(nvtiff_double PUBLIC cuda_double PRIVATE TIFF::TIFF)
set_target_properties(nvtiff_double PROPERTIES OUTPUT_NAME nvtiff SOVERSION 0)

# Not beside those, which are put on the path of libraries.
add_library(faults SHARED faults.cc)
target_link_libraries(faults PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(faults PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
