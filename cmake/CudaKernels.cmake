# Compiles the GPU's kernels to an image that the library holds, and gives to the driver at run time. Nothing of the
# toolkit is linked. Without nvcc the library has no kernels, and the CPU decodes whatever goes to a GPU.
if(NOT TENSORFERRY_CUDA_KERNELS)
  return()
endif()
find_program(TENSORFERRY_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(NOT TENSORFERRY_NVCC OR NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  return()
endif()

# Code for each major generation, and PTX for later ones. The CPU does not fuse multiplications and additions.
set(nvcc_flags -std=c++20 --expt-relaxed-constexpr -fmad=false -fatbin -I${PROJECT_SOURCE_DIR}/include
  -I${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/src/devices/cuda/kernels.cu)
set(image ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)

# An nvcc that is too old for C++20, or for the host's compiler, must not stop the build.
if(NOT TENSORFERRY_NVCC_WORKS STREQUAL TENSORFERRY_NVCC)
  execute_process(COMMAND ${TENSORFERRY_NVCC} ${nvcc_flags} -o ${image}.trial
    RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE message)
  if(failed)
    message(WARNING "${TENSORFERRY_NVCC} cannot compile the kernels, so there will be none:\n${message}")
    return()
  endif()
  set(TENSORFERRY_NVCC_WORKS ${TENSORFERRY_NVCC} CACHE INTERNAL "")
endif()

add_custom_command(OUTPUT ${image}
  COMMAND ${TENSORFERRY_NVCC} ${nvcc_flags} -arch=all-major -MD -MF ${image}.d -o ${image}
  DEPENDS ${PROJECT_SOURCE_DIR}/src/devices/cuda/kernels.cu DEPFILE ${image}.d VERBATIM)
target_sources(tensorferry PRIVATE ${image})
set_source_files_properties(devices/cuda/kernel_image.cc PROPERTIES
  OBJECT_DEPENDS ${image} COMPILE_DEFINITIONS TENSORFERRY_KERNEL_IMAGE="${image}")
