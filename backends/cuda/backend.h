// The CUDA backend: bf16 on sm_80 and later.
#pragma once

#include "backends/backend.h"

int cuda_backend_open(Backend **out, BackendOptions options, Error *err);
BackendTraits cuda_backend_traits(void);
size_t cuda_cublas_version(void); // 0 if cuBLASLt cannot be loaded
