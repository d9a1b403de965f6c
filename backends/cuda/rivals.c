// What the kernel search measures against: the trainer's own kernels, cuBLAS and cuBLASLt. See
// backends/cuda/jit/library.h.
#include "backends/cuda/jit/library.h"
#include "backends/cuda/jit/matmul_task.h"
#include "backends/cuda/jit/replay.h"
#include "backends/cuda/libraries.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/statistics.h"
#include "base/symbols.h"

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_OFFERS = 100, TUNING_ROUNDS = 7 };

typedef cublasStatus_t GemmEx(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const void *,
                              const void *, cudaDataType, int, const void *, cudaDataType, int, const void *, void *,
                              cudaDataType, int, cublasComputeType_t, cublasGemmAlgo_t);

// One of each for the process, made on first use.
static struct {
    Backend *backend;
    Replay replay;
    cublasLtHandle_t lt;
    cublasHandle_t blas;
    GemmEx *gemm;
} shared;

// The libraries are column-major, so they compute c^T = b^T a^T.
struct LibraryCall {
    LibraryKind kind;
    bool attends;
    MatmulArgs matmul;
    AttentionArgs attention;
    cudaDataType input_type, output_type;
    cublasOperation_t b_operation, a_operation;
    cublasLtMatmulDesc_t desc;
    cublasLtMatrixLayout_t a, b, c;
    cublasLtMatmulAlgo_t algo;
};

static int check(cublasStatus_t status, Error *err)
{
    return status == CUBLAS_STATUS_SUCCESS ? 0 : fail(err, "cuBLAS: %s", cublas_lt.GetStatusString(status));
}

// cuDNN is known by its file: asking for its version would load all the rest of it.
void library_append_identity(Buffer *out)
{
    buffer_puts(out, backend_matmuls_digest().hex);
    Dl_info found;
    Mapping file = {0};
    if (load_cudnn(&(Cuda){0}) && dladdr((void *)cudnn.Create, &found) &&
        file_map(&file, found.dli_fname, &(Error){0}) == 0) {
        buffer_puts(out, sha256_of(file.data, file.size).hex);
        file_unmap(&file);
    }
}

int library_run(const LibraryCall *call, Error *err)
{
    const MatmulArgs *p = &call->matmul;
    Cuda *cuda = cuda_of(shared.backend);
    if (call->kind == LIBRARY_CUBLAS)
        return check(shared.gemm(shared.blas, call->b_operation, call->a_operation, (int)p->n, (int)p->m, (int)p->k,
                                 &p->scale, p->b, call->input_type, (int)(p->b_transposed ? p->k : p->n), p->a,
                                 call->input_type, (int)(p->a_transposed ? p->m : p->k), &p->add_scale, p->c,
                                 call->output_type, (int)p->n, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
                     err);
    if (call->kind != LIBRARY_TRAINER)
        return check(cublas_lt.Matmul(shared.lt, call->desc, &p->scale, p->b, call->b, p->a, call->a, &p->add_scale,
                                      p->add ? p->add : p->c, call->c, p->c, call->c, &call->algo, cuda->workspace,
                                      WORKSPACE_BYTES, cuda->stream),
                     err);
    if (call->attends)
        shared.backend->attention_forward(shared.backend, &call->attention);
    else
        shared.backend->matmul(shared.backend, p);
    return cuda->failed ? fail(err, "%s", cuda->error.message) : 0;
}

void *library_stream(const LibraryCall *call)
{
    (void)call;
    return shared.backend->stream;
}

// Loaded here alone, so that training never pays for it.
static int start_cublas(Error *err)
{
    if (shared.blas)
        return 0;
    char name[32];
    snprintf(name, sizeof name, "libcublas.so.%d", CUBLAS_VER_MAJOR);
    cublasStatus_t (*create)(cublasHandle_t *);
    cublasStatus_t (*set_stream)(cublasHandle_t, cudaStream_t), (*set_workspace)(cublasHandle_t, void *, size_t);
    const Symbol calls[] = {{&create, "cublasCreate_v2"},
                            {&set_stream, "cublasSetStream_v2"},
                            {&set_workspace, "cublasSetWorkspace_v2"},
                            {&shared.gemm, "cublasGemmEx"}};
    if (symbols_find(dlopen(name, RTLD_LAZY), calls, COUNT_OF(calls)))
        return fail(err, "cannot load %s; add its folder to LD_LIBRARY_PATH", name);
    // Without a workspace of ours, it would allocate one within each graph.
    const Cuda *cuda = cuda_of(shared.backend);
    if (check(create(&shared.blas), err) < 0 || check(set_stream(shared.blas, cuda->stream), err) < 0)
        return -1;
    return check(set_workspace(shared.blas, cuda->workspace, WORKSPACE_BYTES), err);
}

static int queue_call(void *call, void *stream, Error *err)
{
    (void)stream;
    return library_run(call, err);
}

// The offers take turns, and the lowest median wins.
static void take_fastest(LibraryCall *call, const cublasLtMatmulHeuristicResult_t *offers, int count)
{
    double seconds[MAX_OFFERS][TUNING_ROUNDS];
    for (int round = 0; round < TUNING_ROUNDS; round++) {
        for (int i = 0; i < count; i++) {
            call->algo = offers[i].algo;
            Error ignored;
            if (replay_record(&shared.replay, queue_call, call, &ignored) < 0 ||
                replay_time(&seconds[i][round], &shared.replay, &ignored) < 0)
                seconds[i][round] = INFINITY;
        }
    }
    int best = 0;
    for (int i = 0; i < count; i++) {
        qsort(seconds[i], TUNING_ROUNDS, sizeof(double), compare_numbers);
        best = seconds[i][TUNING_ROUNDS / 2] < seconds[best][TUNING_ROUNDS / 2] ? i : best;
    }
    call->algo = offers[best].algo;
}

static cudaDataType type_of(const TaskTensor *t)
{
    static const cudaDataType types[] = {[ELEMENT_BF16] = CUDA_R_16BF,
                                         [ELEMENT_F16] = CUDA_R_16F,
                                         [ELEMENT_F32] = CUDA_R_32F,
                                         [ELEMENT_E4M3] = CUDA_R_8F_E4M3,
                                         [ELEMENT_E5M2] = CUDA_R_8F_E5M2};
    return types[t->type];
}

static int make_layout(cublasLtMatrixLayout_t *out, const TaskTensor *t, Error *err)
{
    return check(cublas_lt.MatrixLayoutCreate(out, type_of(t), (uint64_t)t->cols, (uint64_t)t->rows, t->cols), err);
}

static int prepare_lt(LibraryCall *call, const Task *task, Error *err)
{
    cublasLtMatmulPreference_t wish = NULL;
    if ((!shared.lt && check(cublas_lt.Create(&shared.lt), err) < 0) ||
        make_layout(&call->a, &task->tensors[0], err) < 0 || make_layout(&call->b, &task->tensors[1], err) < 0 ||
        make_layout(&call->c, &task->tensors[task->input_count], err) < 0 ||
        check(cublas_lt.MatmulDescCreate(&call->desc, CUBLAS_COMPUTE_32F, CUDA_R_32F), err) < 0 ||
        check(cublas_lt.MatmulPreferenceCreate(&wish), err) < 0)
        return -1;
    uint64_t workspace = WORKSPACE_BYTES;
    cublas_lt.MatmulDescSetAttribute(call->desc, CUBLASLT_MATMUL_DESC_TRANSA, &call->b_operation, sizeof(int32_t));
    cublas_lt.MatmulDescSetAttribute(call->desc, CUBLASLT_MATMUL_DESC_TRANSB, &call->a_operation, sizeof(int32_t));
    if (call->matmul.a8.format) {
        const float *first = &call->matmul.b8.scale->unit, *second = &call->matmul.a8.scale->unit;
        cublas_lt.MatmulDescSetAttribute(call->desc, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, (const void *)&first,
                                         sizeof first);
        cublas_lt.MatmulDescSetAttribute(call->desc, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, (const void *)&second,
                                         sizeof second);
    }
    cublas_lt.MatmulPreferenceSetAttribute(wish, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace,
                                           sizeof workspace);
    cublasLtMatmulHeuristicResult_t offers[MAX_OFFERS];
    int count = 0;
    cublasStatus_t status =
        cublas_lt.MatmulAlgoGetHeuristic(shared.lt, call->desc, call->b, call->a, call->c, call->c, wish,
                                         call->kind == LIBRARY_LT_TUNED ? MAX_OFFERS : 1, offers, &count);
    cublas_lt.MatmulPreferenceDestroy(wish);
    if (check(status, err) < 0)
        return -1;
    if (count == 0)
        return fail(err, "cuBLASLt has no kernel for %s", task->name);
    take_fastest(call, offers, count);
    return 0;
}

static void describe_matmul(LibraryCall *call, const Task *task, void *const *tensors)
{
    call->matmul = matmul_task_args(task, tensors);
    call->input_type = type_of(&task->tensors[0]);
    call->output_type = type_of(&task->tensors[task->input_count]);
    call->a_operation = call->matmul.a_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    call->b_operation = call->matmul.b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

static void describe_attention(LibraryCall *call, const Task *task, void *const *tensors)
{
    const int64_t *size = task->sizes.values;
    int heads = (int)size[ATTENTION_H];
    call->attends = true;
    call->attention = (AttentionArgs){.tokens = size[ATTENTION_B] * size[ATTENTION_S],
                                      .layout = {.seq = (int)size[ATTENTION_S],
                                                 .heads = heads,
                                                 .kv_heads = heads,
                                                 .head_dim = (int)size[ATTENTION_D]},
                                      .window = (int)size[ATTENTION_W],
                                      .scale = 1 / sqrtf((float)size[ATTENTION_D]),
                                      .qkv = tensors[0],
                                      .out = tensors[1],
                                      .lse = tensors[2]};
}

int library_prepare(LibraryCall **out, LibraryKind kind, const Task *task, void *const *tensors, Error *err)
{
    if (!shared.backend && (backend_open(&shared.backend, BACKEND_CUDA, (BackendOptions){0}, err) < 0 ||
                            replay_open(&shared.replay, shared.backend->stream, err) < 0))
        return -1;
    LibraryCall *call = *out = xcalloc(1, sizeof *call);
    call->kind = kind;
    (task->kind == TASK_ATTENTION ? describe_attention : describe_matmul)(call, task, tensors);
    if (kind != LIBRARY_TRAINER && (kind == LIBRARY_CUBLAS ? start_cublas(err) : prepare_lt(call, task, err)) < 0)
        return -1;
    shared.backend->rehearsing = true;
    int status = library_run(call, err);
    shared.backend->rehearsing = false;
    return status < 0 ? -1 : shared.backend->wait(shared.backend, EVERYTHING, err);
}
