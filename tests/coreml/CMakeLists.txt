# On Apple's systems the bridge is in the library. Elsewhere it is built here, on clang, GNUstep and a stand-in.
if(APPLE AND NOT TENSORFERRY_COREML)
  return()
elseif(NOT APPLE)
  find_program(TENSORFERRY_CLANG clang++)
  find_path(TENSORFERRY_GNUSTEP_INCLUDE_DIR Foundation/Foundation.h PATH_SUFFIXES GNUstep)
  find_library(TENSORFERRY_BLOCKS_LIBRARY BlocksRuntime)
  execute_process(COMMAND gcc -print-file-name=include OUTPUT_VARIABLE runtime_headers OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(NOT TENSORFERRY_CLANG OR NOT TENSORFERRY_GNUSTEP_INCLUDE_DIR OR NOT TENSORFERRY_BLOCKS_LIBRARY
      OR NOT EXISTS ${runtime_headers}/objc/objc.h OR NOT CMAKE_BUILD_TYPE STREQUAL Release)
    return()
  endif()
  set(CMAKE_OBJCXX_COMPILER ${TENSORFERRY_CLANG})
  enable_language(OBJCXX)

  add_library(bridge_on_stand_in OBJECT stand_in/MLMultiArray.mm ${PROJECT_SOURCE_DIR}/src/devices/coreml/bridge.mm)
  target_include_directories(bridge_on_stand_in PUBLIC stand_in PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(bridge_on_stand_in SYSTEM PUBLIC ${TENSORFERRY_GNUSTEP_INCLUDE_DIR})
  target_compile_options(bridge_on_stand_in PUBLIC -fblocks -fobjc-runtime=gcc -fno-objc-exceptions
    -fconstant-string-class=NSConstantString -idirafter${runtime_headers})
  # GNUstep has functions for blocks too, which must not be the ones that are found.
  target_link_libraries(bridge_on_stand_in PUBLIC tensorferry::tensorferry ${TENSORFERRY_BLOCKS_LIBRARY} gnustep-base objc
    -Wl,--wrap=__gnu_objc_personality_v0)

  add_executable(tensorferry_on_stand_in ${PROJECT_SOURCE_DIR}/cli/handoff_coreml.mm)
  target_link_libraries(tensorferry_on_stand_in PRIVATE tensorferry_commands bridge_on_stand_in)
endif()

add_executable(bridge_tests bridge_test.mm)
target_link_libraries(bridge_tests PRIVATE
  tensorferry::tensorferry $<TARGET_NAME_IF_EXISTS:bridge_on_stand_in> GTest::gtest_main)
add_test(NAME bridge_tests COMMAND bridge_tests)
