add_executable(sbs_codec sbs_codec.cc)
target_link_libraries(sbs_codec PRIVATE tensorferry::tensorferry)
