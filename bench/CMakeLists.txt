add_library(bench_kernels MODULE kernels.cc)
target_link_libraries(bench_kernels PRIVATE tensorferry::tensorferry)
