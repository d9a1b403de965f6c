// The scale of a matmul's FP8 result, for a kernel that reads it and does not work it out.
#pragma once

#include "backends/kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

struct Backend;
void cuda_write_result_scale(struct Backend *self, const MatmulArgs *args);

#ifdef __cplusplus
}
#endif
