# The doubles take void pointers where callers pass opaque types. The ABI is the same, but this sanitizer would object.
add_compile_options($<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)

# The doubles have the real libraries' file names, so the product loads them without any code for testing.
add_library(cuda_double SHARED cuda.cc machine.cc)
target_include_directories(cuda_double PUBLIC . ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
set_target_properties(cuda_double PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

add_library(nvtiff_double SHARED nvtiff.cc)
target_link_libraries(nvtiff_double PUBLIC cuda_double PRIVATE TIFF::TIFF)
set_target_properties(nvtiff_double PROPERTIES OUTPUT_NAME nvtiff SOVERSION 0)

# This library goes in another folder, because tests put the doubles' folder on LD_LIBRARY_PATH.
add_library(faults SHARED faults.cc)
target_link_libraries(faults PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(faults PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
