add_executable(sbs_codec sbs_codec.cc)
target_link_libraries(sbs_codec PRIVATE tensorferry::tensorferry)
add_executable(load_weights load_weights.cc)
target_link_libraries(load_weights PRIVATE tensorferry::tensorferry)
