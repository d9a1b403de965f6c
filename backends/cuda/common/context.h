// What the CUDA backend's files share. Launchers queue work on `stream`; they neither allocate nor wait, except
// to prepare a shape that they have not seen.
#pragma once

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "backends/backend.h"

enum { WORKSPACE_BYTES = 64 << 20 };

typedef struct {
    void *device;
    size_t bytes;
} Allocation;

typedef struct {
    cudaStream_t stream;
    void *workspace;
} Lane;

typedef struct {
    Backend backend;
    cudaStream_t stream; // this and `workspace` are those of the present lane
    int sms, arch;       // 80 for sm_80
    bool hopper;         // Hopper-only kernels may run
    void *workspace;     // WORKSPACE_BYTES, for any one launcher to use until its kernels end
    bool failed;
    Error error; // the first failure

    Lane lanes[LANE_COUNT];
    cudaStream_t uploads;
    cudaEvent_t handed_over; // a wait takes the event as it stands at that moment, so one serves every time

    struct Tuning *tuning;
    struct Matmuls *matmuls;
    struct Formulas *formulas;
    struct Attentions *attentions;
    struct Collective *collective;

    cudaEvent_t *events;
    cudaGraphExec_t *graphs;
    Allocation *allocations;
    size_t event_count, graph_count, allocation_count;
} Cuda;

static inline Cuda *cuda_of(Backend *backend)
{
    return (Cuda *)backend;
}

// Records the first failure. Both return whether all is still well.
bool cuda_fail(Cuda *cuda, const char *format, ...) PRINTF_LIKE(2);
bool cuda_check(Cuda *cuda, cudaError_t status, const char *what);
#define CUDA_TRY(cuda, call) cuda_check(cuda, call, #call)
#define CUDA_LAUNCHED(cuda) cuda_check(cuda, cudaGetLastError(), __func__)

// Later work on `to` waits for what `from` has queued so far.
bool cuda_hand_over(Cuda *cuda, cudaStream_t from, cudaStream_t to);

#define CUDA_KERNEL(name, Args) void cuda_##name(Backend *self, const Args *args);
BACKEND_KERNELS(CUDA_KERNEL)
#undef CUDA_KERNEL

// A matmul's epilogue as a pass of its own over c.
void cuda_epilogue(Cuda *cuda, const MatmulArgs *args);
// The loss of logits that are there already.
void cuda_loss_pass(Cuda *cuda, const LossArgs *args);
// Copies the listed rows of a gradient into packed[count, width], or back.
void cuda_pack_rows(Cuda *cuda, const TableRows *table, float *packed, bool unpack, cudaStream_t stream);
// out[i] += the sum over p of partials[p * stride + i], in a fixed order.
void cuda_add_partials(Cuda *cuda, float *out, const float *partials, int count, int parts, int stride);
// The same, with = for +=.
void cuda_sum_partials(Cuda *cuda, float *out, const float *partials, int count, int parts, int stride);
// Writes the scale of `headroom` times the length of the longest sampled row of x.
void cuda_find_scale(Cuda *cuda, Fp8 fp8, const void *x, int64_t rows, int cols, float headroom);
// As cuda_quantise, by the scale that is there.
void cuda_convert_to_fp8(Cuda *cuda, const QuantiseArgs *args);

bool cuda_matmul_with_norm(Backend *self, const MatmulNormArgs *args);
void cuda_matmul_with_formulas(Cuda *cuda, const MatmulArgs *args);

void cuda_formulas_close(Cuda *cuda);
void cuda_matmuls_close(Cuda *cuda);
void cuda_attentions_close(Cuda *cuda);
size_t cuda_attention_scratch_bytes(const AttentionArgs *shape, BackendOptions options);

#ifdef __cplusplus
}
#endif
