cmake_minimum_required(VERSION 3.22)
project(autoresearch VERSION 0.1.0 LANGUAGES C)

set(AUTORESEARCH_CUDA AUTO CACHE STRING "Build the CUDA backend: ON, OFF, or AUTO (if nvcc is found)")
option(AUTORESEARCH_SANITIZE "Build with ASan and UBSan" OFF)
option(AUTORESEARCH_WERROR "Treat warnings as errors" OFF)
option(BUILD_TESTING "Build the tests" ON)

set(CMAKE_C_STANDARD 11)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# Assertions guard results, so they stay on.
set(CMAKE_C_FLAGS_RELEASE "-O2")

add_compile_definitions(_GNU_SOURCE AUTORESEARCH_VERSION="${PROJECT_VERSION}")
add_compile_options("$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra;-Wshadow;-Wno-format-truncation>")
if(AUTORESEARCH_WERROR)
    add_compile_options("$<$<COMPILE_LANGUAGE:C>:-Werror>")
endif()
if(AUTORESEARCH_SANITIZE)
    add_compile_options("$<$<COMPILE_LANGUAGE:C>:-g1;-fsanitize=address,undefined;-fno-sanitize-recover=all>")
    add_link_options(-fsanitize=address,undefined)
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS C)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET
    libarchive libcjson libcrypto libcurl libgit2 liblz4 libseccomp libzstd ncursesw openblas zlib)
find_library(SNAPPY_LIBRARY snappy REQUIRED)

file(STRINGS scripts/layers.txt folders REGEX "^[a-z]")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS scripts/layers.txt)
list(TRANSFORM folders APPEND "/*.c")
file(GLOB core_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${folders})
# The experiment's source and its runtime are compiled confined, at run time; the program only holds their text.
# backends/cuda/jit/ and formula/ reach the card through its driver alone, so they are built without CUDA too.
list(FILTER core_sources EXCLUDE REGEX "^(train/model\\.c|plan/dsl/|cli/|backends/cuda/([^/]*$|hopper/))")
# These let the CPU kernels' loops be vectorised; unlike -ffast-math, they keep NaNs and the order of sums.
file(GLOB cpu_kernels CONFIGURE_DEPENDS backends/cpu/*.c formula/interpret.c)
set_source_files_properties(${cpu_kernels} PROPERTIES COMPILE_OPTIONS "-fno-math-errno;-fno-trapping-math;-funswitch-loops")
add_library(core STATIC ${core_sources})
target_include_directories(core PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(core PUBLIC
    PkgConfig::LIBRARIES ${SNAPPY_LIBRARY} OpenMP::OpenMP_C Threads::Threads ${CMAKE_DL_LIBS} m)

include(cmake/Cuda.cmake)
include(cmake/Rpath.cmake)
include(cmake/Embed.cmake)
embed_text(core config_text train/config.h)
embed_text(core model_text train/model.c)
embed_folder(core dsl_files plan/dsl)
embed_text(core preset_original_text train/presets/original.txt)
embed_text(core preset_tuned_text train/presets/tuned.txt)
embed_text(core preset_best_text train/presets/best.txt)
embed_text(core page_style report/html/page.css)
embed_text(core page_script report/html/page.js)
embed_text(core program_text program.md)
embed_text(core agents_guide_text agent/tools/guide.md)
embed_text(core prompt_task_text agent/propose/prompt.md)
embed_text(core remote_script_text cloud/remote.sh)
embed_text(core guard_script_text cloud/guard.sh)
embed_text(core kernel_prompt_text kernel_search/search/prompt.md)
embed_text(core kernel_element_text backends/cuda/jit/element.h)
embed_text(core kernel_values_text kernel_search/task/device/values.h)
embed_text(core kernel_harness_text kernel_search/task/device/harness.cu)
embed_text(core kernel_reference_main_text kernel_search/task/device/reference_main.c.in)
embed_text(core kernel_matmul_text kernel_search/task/device/matmul_hopper.cu)
embed_text(core kernel_matmul_f32_text kernel_search/task/device/matmul_f32_hopper.cu)
embed_text(core kernel_ring_text kernel_search/task/device/product_ring.cuh)
embed_text(core kernel_ptx_text backends/cuda/hopper/ptx.cuh)
embed_text(core kernel_cluster_text backends/cuda/hopper/cluster.cuh)
embed_files(core generated_kernel_headers . formula/operations.h formula/random.h
    backends/cuda/formula/params.h backends/cuda/formula/totals.cuh backends/cuda/formula/values.cuh
    backends/cuda/formula/fused.cuh backends/cuda/formula/fused_params.h
    backends/cuda/hopper/cluster.cuh backends/cuda/hopper/matmul_grid.h backends/cuda/hopper/matmul_loop.cuh
    backends/cuda/hopper/pipeline.cuh backends/cuda/hopper/ptx.cuh backends/cuda/hopper/ring.cuh)
include(cmake/SourceHash.cmake)
add_source_hash(core trainer_source_hash backends data formula plan engine train)
include(cmake/Kernels.cmake)
include(cmake/Commands.cmake)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(autoresearch ${cli_sources})
add_command_table(autoresearch)
target_link_libraries(autoresearch PRIVATE core)

include(GNUInstallDirs)
install(TARGETS autoresearch)
include(cmake/Manual.cmake)
include(cmake/Package.cmake)

if(BUILD_TESTING)
    enable_testing()
    add_subdirectory(tests)
endif()
