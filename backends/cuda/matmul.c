// Matmuls: our own kernel, or one of cuBLASLt's or cuDNN's, whichever is fastest for the shape, epilogue included.
#include "backends/cuda/matmul.h"

#include "backends/cuda/cudnn_matmul.h"
#include "backends/cuda/hopper/matmul.h"
#include "backends/cuda/hopper/weight_gradient.h"
#include "backends/cuda/libraries.h"
#include "backends/cuda/mma/matmul.h"
#include "backends/cuda/tuning.h"
#include "base/memory.h"
#include "base/progress.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_OFFERS = 8, KEY_SIZE = 160 };

// Algorithms 0 to own - 1 are our kernel's variants, then come cuBLASLt's offers, and last cuDNN's. For an FP8 result
// cuBLASLt's are staged, and count as one.
typedef struct {
    char key[KEY_SIZE];
    cublasLtMatmulDesc_t desc;
    cublasLtMatrixLayout_t a, b, c;
    cublasLtMatmulHeuristicResult_t offers[MAX_OFFERS];
    CudnnMatmul *graphs[CUDNN_MATMUL_VARIANTS]; // all while they are timed, and then only a winner
    int own, offer_count, graph_count, algorithm;
} MatmulShape;

typedef struct Matmuls {
    cublasLtHandle_t handle;
    MatmulShape *shapes;
    size_t count;
    void *staging;
} Matmuls;

static bool blas_check(Cuda *cuda, cublasStatus_t status, const char *what)
{
    return status == CUBLAS_STATUS_SUCCESS
               ? !cuda->failed
               : cuda_fail(cuda, "cuBLASLt: %s: %s", what, cublas_lt.GetStatusString(status));
}

#define SET_ATTRIBUTE(cuda, Kind, object, attribute, value) \
    blas_check(cuda, cublas_lt.Kind##SetAttribute(object, attribute, &(value), sizeof(value)), #attribute)

// cuBLASLt is column-major, so it sees each of our matrices transposed, and computes c^T = b^T a^T.
static cublasLtMatrixLayout_t layout(Cuda *cuda, cudaDataType type, int64_t rows, int64_t cols, int64_t row_stride,
                                     int32_t batch)
{
    cublasLtMatrixLayout_t out = NULL;
    int64_t stride = rows * cols;
    row_stride = row_stride ? row_stride : cols;
    if (blas_check(cuda, cublas_lt.MatrixLayoutCreate(&out, type, (uint64_t)cols, (uint64_t)rows, row_stride),
                   "layout") &&
        batch > 1) {
        SET_ATTRIBUTE(cuda, MatrixLayout, out, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch);
        SET_ATTRIBUTE(cuda, MatrixLayout, out, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, stride);
    }
    return out;
}

static cudaDataType type_of(Fp8 operand)
{
    return operand.format == FP8_E4M3 ? CUDA_R_8F_E4M3 : operand.format == FP8_E5M2 ? CUDA_R_8F_E5M2 : CUDA_R_16BF;
}

static void point_at_scales(Cuda *cuda, const MatmulShape *shape, const MatmulArgs *p)
{
    if (!p->a8.format)
        return;
    const float *first = &p->b8.scale->unit, *second = &p->a8.scale->unit;
    SET_ATTRIBUTE(cuda, MatmulDesc, shape->desc, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, first);
    SET_ATTRIBUTE(cuda, MatmulDesc, shape->desc, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, second);
}

static void ask_for_offers(Cuda *cuda, MatmulShape *shape, const MatmulArgs *p, Strides strides)
{
    cublasOperation_t first = p->b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    cublasOperation_t second = p->a_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    cublasLtMatmulPreference_t wish = NULL;
    shape->a =
        layout(cuda, type_of(p->a8), p->a_transposed ? p->k : p->m, p->a_transposed ? p->m : p->k, strides.a, p->batch);
    shape->b =
        layout(cuda, type_of(p->b8), p->b_transposed ? p->n : p->k, p->b_transposed ? p->k : p->n, strides.b, p->batch);
    shape->c = layout(cuda, p->c_fp32 ? CUDA_R_32F : CUDA_R_16BF, p->m, p->n, 0, p->batch);
    if (!blas_check(cuda, cublas_lt.MatmulDescCreate(&shape->desc, CUBLAS_COMPUTE_32F, CUDA_R_32F), "description") ||
        !blas_check(cuda, cublas_lt.MatmulPreferenceCreate(&wish), "preference"))
        return;
    SET_ATTRIBUTE(cuda, MatmulDesc, shape->desc, CUBLASLT_MATMUL_DESC_TRANSA, first);
    SET_ATTRIBUTE(cuda, MatmulDesc, shape->desc, CUBLASLT_MATMUL_DESC_TRANSB, second);
    point_at_scales(cuda, shape, p);

    uint64_t workspace = WORKSPACE_BYTES;
    // A split sum stays in fp32: the in-place scheme would round each part to the result's type.
    uint32_t alignment = 16,
             schemes = p->c_fp32 ? CUBLASLT_REDUCTION_SCHEME_MASK : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    SET_ATTRIBUTE(cuda, MatmulPreference, wish, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace);
    SET_ATTRIBUTE(cuda, MatmulPreference, wish, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, schemes);
    const cublasLtMatmulPreferenceAttributes_t alignments[] = {
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
    for (size_t i = 0; i < COUNT_OF(alignments); i++)
        SET_ATTRIBUTE(cuda, MatmulPreference, wish, alignments[i], alignment);
    cublasStatus_t status =
        cublas_lt.MatmulAlgoGetHeuristic(cuda->matmuls->handle, shape->desc, shape->b, shape->a, shape->c, shape->c,
                                         wish, MAX_OFFERS, shape->offers, &shape->offer_count);
    if (blas_check(cuda, status, shape->key) && shape->offer_count == 0)
        cuda_fail(cuda, "cuBLASLt has no kernel for %s", shape->key);
    cublas_lt.MatmulPreferenceDestroy(wish);
}

typedef struct {
    MatmulShape *shape;
    const MatmulArgs *args;
} Call;

// Negative if the algorithm is not cuDNN's.
static int graph_index(const MatmulShape *shape, int algorithm)
{
    return algorithm - shape->own - shape->offer_count;
}

static void run_graph(Cuda *cuda, const Call *call, int index)
{
    MatmulShape *shape = call->shape;
    if (!shape->graphs[index]) {
#pragma omp parallel for num_threads(CUDNN_MATMUL_VARIANTS)
        for (int i = 0; i < shape->graph_count; i++)
            shape->graphs[i] = cudnn_matmul_build(cuda, call->args, i);
    }
    cudnn_matmul_run(cuda, shape->graphs[index], call->args);
}

static void run_weight_gradient(Cuda *cuda, const MatmulArgs *p)
{
    void *workspace = cuda->backend.options.deterministic ? cuda->workspace : NULL;
    cuda->backend.launches[p->a8.format ? ROUTE_OWN_FP8 : ROUTE_OWN_MATMUL]++;
    CUDA_TRY(cuda, hopper_weight_gradient(p, workspace, WORKSPACE_BYTES, cuda->sms, cuda->stream));
}

static void run_algorithm(Cuda *cuda, const void *context, int algorithm)
{
    const MatmulShape *shape = ((const Call *)context)->shape;
    const MatmulArgs *p = ((const Call *)context)->args;
    if (algorithm < shape->own && p->a_transposed) {
        run_weight_gradient(cuda, p);
        return;
    }
    if (algorithm < shape->own) {
        cuda->backend.launches[p->a8.format ? ROUTE_OWN_FP8 : ROUTE_OWN_MATMUL]++;
        cuda_check(cuda,
                   cuda->hopper ? hopper_matmul(p, algorithm, cuda->sms, cuda->stream)
                                : mma_matmul(p, algorithm, cuda->stream),
                   shape->key);
        return;
    }
    if (p->c8.format) {
        cuda_staged_fp8_result(cuda, p);
        return;
    }
    cuda->backend.launches[ROUTE_LIBRARY]++;
    if (graph_index(shape, algorithm) >= 0) {
        run_graph(cuda, context, graph_index(shape, algorithm));
        return;
    }
    point_at_scales(cuda, shape, p);
    float beta = p->add ? p->add_scale : 0;
    blas_check(cuda,
               cublas_lt.Matmul(cuda->matmuls->handle, shape->desc, &p->scale, p->b, shape->b, p->a, shape->a, &beta,
                                p->add ? p->add : p->c, shape->c, p->c, shape->c,
                                &shape->offers[algorithm - shape->own].algo, cuda->workspace, WORKSPACE_BYTES,
                                cuda->stream),
               shape->key);
    cuda_epilogue(cuda, p);
    if (p->lookup)
        cuda_lookup_forward(&cuda->backend, p->lookup);
}

// Untimed, they are a safe choice only where they save a pass, on a card that has no faster instruction than theirs.
bool cuda_offers_mma(const Cuda *cuda, const MatmulArgs *args)
{
    bool compiles = !args->a8.format || CUDART_VERSION >= 12040; // the first toolkit with mma in FP8
    if (!compiles || cuda->backend.options.libraries_only)
        return false;
    bool saves_a_pass = args->epilogue != EPILOGUE_NONE || args->formula_count;
    return !cuda->backend.options.deterministic || (saves_a_pass && (cuda->arch / 10 == 8 || cuda->arch / 10 == 12));
}

bool cuda_always_fuses(const Cuda *cuda, const MatmulArgs *args)
{
    return cuda->backend.options.portable && cuda->arch == 90 && !args->a8.format;
}

static int count_own(const Cuda *cuda, const MatmulArgs *p)
{
    if (cuda->hopper && p->a_transposed)
        return hopper_weight_gradient_supports(p);
    return cuda->hopper ? hopper_matmul_variants(p) : cuda_offers_mma(cuda, p) ? mma_matmul_variants(p) : 0;
}

static Matmuls *matmuls_of(Cuda *cuda)
{
    if (!cuda->matmuls) {
        cuda->matmuls = xcalloc(1, sizeof(Matmuls));
        blas_check(cuda, cublas_lt.Create(&cuda->matmuls->handle), "start");
    }
    return cuda->matmuls;
}

void *cuda_staging(Cuda *cuda)
{
    Matmuls *matmuls = matmuls_of(cuda);
    if (!matmuls->staging)
        CUDA_TRY(cuda, cudaMalloc(&matmuls->staging, STAGING_BYTES));
    return matmuls->staging;
}

static void choose(Cuda *cuda, const Call *call)
{
    MatmulShape *shape = call->shape;
    int count = shape->own + shape->offer_count + shape->graph_count;
    shape->algorithm = tuning_choose(cuda, shape->key, count, run_algorithm, call);
    int kept = graph_index(shape, shape->algorithm);
    if (kept >= 0 && !shape->graphs[kept])
        shape->graphs[kept] = cudnn_matmul_build(cuda, call->args, kept);
    if (kept >= 0 && cudnn_matmul_refusal(shape->graphs[kept])) {
        progress_note("Warning: one algorithm is left out: %s", cudnn_matmul_refusal(shape->graphs[kept]));
        shape->algorithm = 0;
    }
    for (int i = 0; i < shape->graph_count; i++) {
        if (i != kept) {
            cudnn_matmul_free(shape->graphs[i]);
            shape->graphs[i] = NULL;
        }
    }
}

// The shape may move when another is prepared.
static MatmulShape *prepare(Cuda *cuda, const MatmulArgs *p, Strides strides)
{
    Matmuls *matmuls = matmuls_of(cuda);
    MatmulShape shape = {.own = strides.a || strides.b ? 0 : count_own(cuda, p)};
    shape.graph_count = cuda->hopper ? 0 : cudnn_matmul_variants(p);
    bool must_fuse = shape.own && p->epilogue != EPILOGUE_NONE && cuda_always_fuses(cuda, p);
    const char *added = p->add ? " add" : p->lookup ? " table" : "";
    snprintf(shape.key, sizeof shape.key,
             "%dx %lldx%lldx%lld %c%c%s%s%s epilogue %d head %d %s %d cuDNN %zu strides %lld %lld", p->batch,
             (long long)p->m, (long long)p->n, (long long)p->k, p->a_transposed ? 'T' : 'N',
             p->b_transposed ? 'T' : 'N', (const char *[]){"", " e4m3", " e5m2"}[p->a8.format],
             p->c_fp32 ? " fp32" : "", added, p->epilogue, p->epilogue == EPILOGUE_HEADS ? p->heads.head_dim : 0,
             cuda->hopper ? "own" : "mma", shape.own, shape.graph_count ? cudnn.GetVersion() : 0, (long long)strides.a,
             (long long)strides.b);
    for (size_t i = 0; i < matmuls->count; i++)
        if (strcmp(matmuls->shapes[i].key, shape.key) == 0)
            return &matmuls->shapes[i];
    if (p->c8.format)
        shape.offer_count = !cuda->hopper;
    else if (!must_fuse && !cuda->failed)
        ask_for_offers(cuda, &shape, p, strides);
    if (!cuda->failed)
        choose(cuda, &(Call){&shape, p});
    matmuls->shapes = array_grow(matmuls->shapes, matmuls->count, sizeof shape);
    matmuls->shapes[matmuls->count] = shape;
    return &matmuls->shapes[matmuls->count++];
}

void cuda_strided_matmul(Cuda *cuda, const MatmulArgs *args, Strides strides)
{
    MatmulShape *shape = prepare(cuda, args, strides);
    if (cuda->failed)
        return;
    if (args->epilogue != EPILOGUE_NONE && shape->algorithm >= shape->own && graph_index(shape, shape->algorithm) < 0)
        cuda->backend.slow_path = shape->own ? "the epilogue is a pass of its own, as fusing it is slower"
                                             : "the epilogue is a pass of its own";
    run_algorithm(cuda, &(Call){shape, args}, shape->algorithm);
}

void cuda_matmul(Backend *self, const MatmulArgs *args)
{
    Cuda *cuda = cuda_of(self);
    if (args->formula_count) {
        cuda_matmul_with_formulas(cuda, args);
        return;
    }
    if (self->surveying)
        return;
    if (args->a8.format && self->lacks_fp8) {
        cuda_fail(cuda, "FP8 needs an Ada, Hopper or Blackwell card; set FP8 to 0");
    } else if (args->lookup && !cuda->hopper) {
        MatmulArgs alone = *args;
        alone.lookup = NULL;
        cuda_strided_matmul(cuda, &alone, (Strides){0});
        cuda_lookup_forward(self, args->lookup);
    } else if (!args->a8.format || !args->a_transposed) {
        cuda_strided_matmul(cuda, args, (Strides){0});
    } else if (cuda->hopper) {
        run_weight_gradient(cuda, args);
    } else {
        cuda_staged_weight_gradient(cuda, args);
    }
}

void cuda_matmuls_close(Cuda *cuda)
{
    Matmuls *matmuls = cuda->matmuls;
    if (!matmuls)
        return;
    for (size_t i = 0; i < matmuls->count; i++) {
        for (int j = 0; j < CUDNN_MATMUL_VARIANTS; j++)
            cudnn_matmul_free(matmuls->shapes[i].graphs[j]);
        if (!matmuls->shapes[i].desc)
            continue;
        cublas_lt.MatmulDescDestroy(matmuls->shapes[i].desc);
        cublas_lt.MatrixLayoutDestroy(matmuls->shapes[i].a);
        cublas_lt.MatrixLayoutDestroy(matmuls->shapes[i].b);
        cublas_lt.MatrixLayoutDestroy(matmuls->shapes[i].c);
    }
    if (matmuls->handle)
        cublas_lt.Destroy(matmuls->handle);
    cudaFree(matmuls->staging);
    free(matmuls->shapes);
    free(matmuls);
}
