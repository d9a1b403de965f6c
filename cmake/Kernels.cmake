# What the kernel search embeds, and the hashes that key its caches.
embed_text(core kernel_tally_text kernel_search/task/device/tally.h)
embed_text(core kernel_check_text kernel_search/task/device/check.cuh)
embed_files(core fp8_matmul_sources backends/cuda/hopper
    fp8.cuh pipeline.cuh matmul_loop.cuh matmul_epilogues.cuh matmul.cu fp8_strip.cu)
embed_files(core fp8_gradient_sources backends/cuda/hopper fp8.cuh pipeline.cuh weight_gradient.cu)

# The trainer's kernels as they are built here: tunings and promotions hold only for these.
string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
get_source_file_property(card_flags backends/cuda/rows/loss.cu COMPILE_OPTIONS)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/cuda-build.txt CONTENT
    "${CMAKE_CUDA_COMPILER_VERSION} ${CMAKE_CUDA_FLAGS} ${CMAKE_CUDA_FLAGS_${build_type}} ${card_flags}\n")
add_source_hash(core cuda_source_hash backends/cuda
    backends/fp8.h backends/fp8_tensor.h backends/kernels.h ${PROJECT_BINARY_DIR}/cuda-build.txt)
add_source_hash(core kernel_judge_hash kernel_search backends/cuda/jit)
