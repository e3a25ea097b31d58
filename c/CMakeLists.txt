# The C API, as a shared library. The tests link the same objects, so that the sanitizers see inside them.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
if(TENSORFERRY_SMALL)
  list(FILTER sources EXCLUDE REGEX "/(convert|report_json)\\.cc$")
else()
  list(FILTER sources EXCLUDE REGEX "/no_convert\\.cc$")
endif()
add_library(tensorferry_c_objects OBJECT ${sources})
target_compile_definitions(tensorferry_c_objects PRIVATE FERRY_BUILDING_C_API)
target_compile_options(tensorferry_c_objects PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(tensorferry_c_objects PUBLIC tensorferry::tensorferry fmt::fmt)
compile_in_batches(tensorferry_c_objects 0)

add_library(tensorferry_c SHARED)
add_library(tensorferry::c ALIAS tensorferry_c)
target_link_libraries(tensorferry_c PRIVATE $<BUILD_INTERFACE:tensorferry_c_objects>)
target_include_directories(tensorferry_c
  INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# SOVERSION rises only if a program that was built for an earlier release would stop working.
set_target_properties(tensorferry_c PROPERTIES
  OUTPUT_NAME tensorferry EXPORT_NAME c VERSION ${PROJECT_VERSION} SOVERSION 0 LINKER_LANGUAGE CXX)

# Hidden visibility still leaves the standard library's templates exported. A DLL exports only what c.h marks.
if(APPLE)
  target_link_options(tensorferry_c PRIVATE LINKER:-exported_symbol,_ferry_* LINKER:-dead_strip)
elseif(NOT WIN32)
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  # With nodelete, dlclose leaves the code in place for the network's thread, which may outlive a call.
  target_link_options(tensorferry_c PRIVATE LINKER:--version-script=${exports} LINKER:--gc-sections LINKER:-z,nodelete)
  set_target_properties(tensorferry_c PROPERTIES LINK_DEPENDS ${exports})
endif()
