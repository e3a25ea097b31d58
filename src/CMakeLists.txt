if(TENSORFERRY_SMALL)
  include(SmallLibrary)
  find_small_sources(sources control_sources)
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)  # At -O1, g++ 12 raises it inside std::optional.
else()
  # These folders decide what a job does, and never loop over a tensor's values. A release compiles them with -O1,
  # which takes a third less time.
  set(control_folders convert models open remote report targets transform)
  list(TRANSFORM control_folders APPEND /*.cc OUTPUT_VARIABLE control_globs)
  file(GLOB_RECURSE control_sources CONFIGURE_DEPENDS ${control_globs})
  list(FILTER control_sources EXCLUDE REGEX /targets/tiff/)  # It checks pixels against the nodata value.
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  list(FILTER sources EXCLUDE REGEX /src/small/[^/]+$)
endif()
keep_this_platform(control_sources)
keep_this_platform(sources)
list(REMOVE_ITEM sources ${control_sources})

add_library(tensorferry_control OBJECT ${control_sources})
target_compile_options(tensorferry_control PRIVATE $<$<CONFIG:Release>:-O1>)
add_library(tensorferry STATIC ${sources})
add_library(tensorferry::tensorferry ALIAS tensorferry)

foreach(target tensorferry tensorferry_control)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target}
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
    PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  if(NOT TENSORFERRY_SMALL)
    target_link_libraries(${target} PRIVATE ${tensorferry_codecs} pugixml::pugixml)
    target_include_directories(${target} SYSTEM PRIVATE ${TENSORFERRY_protozero_INCLUDE_DIR} ${TENSORFERRY_curl_INCLUDE_DIR})
  endif()
  target_link_libraries(${target}
    PRIVATE hwy::hwy ZLIB::ZLIB fmt::fmt Threads::Threads ${CMAKE_DL_LIBS} $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
  compile_by_folder(${target})
  link_system_libraries(${target})
endforeach()
target_sources(tensorferry PRIVATE $<TARGET_OBJECTS:tensorferry_control>)

include(CudaKernels)
if(TENSORFERRY_COREML)
  target_sources(tensorferry PRIVATE devices/coreml/bridge.mm)
  target_link_libraries(tensorferry PUBLIC "-framework CoreML" "-framework Foundation")
endif()

# The kernels need 128-bit vectors of a size that is known when compiling. So the fallback is Highway's emulated target,
# which it avoids on g++ 12.2 for a bug in an operation that we do not use, and Arm runs NEON. Bit 26 is NEON_BF16 in
# Highway 1.2 and later, into which g++ cannot inline the kernels' implicit constructors, and SVE2 before that.
set(disabled_targets "HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  string(APPEND disabled_targets "|(1LL<<26)")
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$" AND NOT TENSORFERRY_ALL_SIMD_TARGETS)
  string(APPEND disabled_targets "|HWY_SSE4|HWY_AVX3|HWY_AVX3_DL")
  target_compile_options(tensorferry PRIVATE -mssse3)  # With this baseline, Highway leaves out its emulated target.
endif()
target_compile_definitions(tensorferry PRIVATE HWY_BROKEN_EMU128=0 "HWY_DISABLED_TARGETS=(${disabled_targets})")
set_source_files_properties(base/version.cc PROPERTIES COMPILE_DEFINITIONS TENSORFERRY_VERSION="${PROJECT_VERSION}")
# Under the sanitizers, g++ 12 raises this warning falsely inside std::regex.
set_source_files_properties(base/name_pattern.cc PROPERTIES
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
# These files ask their libraries' headers for more than the others of their folder do.
set_source_files_properties(codecs/deflate.cc codecs/zstd.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

set(searches encodings/ggml_grid.cc encodings/ggml_iq1.cc encodings/ggml_k.cc encodings/ggml_linear.cc encodings/ggml_lookup.cc
  feedback/grid_rounder.cc feedback/level_rounder.cc)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64 AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # These keep vectors in structs, and g++ compiles implicit constructors for the baseline, where Highway's NEON ones
  # cannot be inlined. They call for none of the extension's instructions.
  set_source_files_properties(${searches} PROPERTIES COMPILE_OPTIONS -march=armv8-a+crypto)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND TENSORFERRY_FUZZ)
  # SSSE3 stands in for their portable target, which takes clang's sanitizers over ten minutes to compile.
  set_source_files_properties(${searches} PROPERTIES COMPILE_OPTIONS -mssse3)
endif()
