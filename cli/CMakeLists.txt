foreach(shell bash zsh fish)
  file(READ completions/tensorferry.${shell} ${shell}_script)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS completions/tensorferry.${shell})
endforeach()
configure_file(completions/scripts.h.in completion_scripts.h @ONLY)

# Everything but Core ML's benchmark route. The tests link these objects a second time, with a stand-in for Core ML.
file(GLOB_RECURSE commands CONFIGURE_DEPENDS *.cc)
keep_this_platform(commands)
list(FILTER commands EXCLUDE REGEX coreml[^/]*$)
add_library(tensorferry_commands OBJECT ${commands})
target_include_directories(tensorferry_commands PRIVATE . ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(tensorferry_commands PUBLIC tensorferry::tensorferry fmt::fmt PRIVATE CLI11::CLI11)
target_compile_options(tensorferry_commands PRIVATE $<$<CONFIG:Release>:-O1>)
compile_in_batches(tensorferry_commands 20)

add_executable(tensorferry_cli $<IF:$<BOOL:${TENSORFERRY_COREML}>,handoff_coreml.mm,handoff_no_coreml.cc>)
target_link_libraries(tensorferry_cli PRIVATE tensorferry_commands)
set_target_properties(tensorferry_cli PROPERTIES OUTPUT_NAME tensorferry RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
