// Times the mma matmuls on a card, at the shapes of `original`: each tiling with its epilogue, the same main loop with
// the epilogue as a pass, the fastest plain matmul of any kind with that pass, and the fastest fused one, cuDNN's
// included.
//
//     bench_epilogues
#include <stdio.h>

#ifdef AUTORESEARCH_HAVE_CUDA
#include "backends/cuda/common/context.h"
#include "backends/cuda/mma/matmul.h"
#include "base/memory.h"
#include "base/random.h"

#include <math.h>
#include <stdlib.h>

enum { TOKENS = 65536, WIDTH = 512, HIDDEN = 2048, SEQ = 2048, HEAD_DIM = 128, RUNS = 20, TUNED = -1 };

// Positive and negative bf16 values of up to 1. The tensor cores run faster on zeros.
static void *random_values(Backend *backend, size_t count)
{
    enum { PERIOD = WIDTH * HIDDEN };
    uint16_t *values = xcalloc(PERIOD, sizeof *values), *device = backend->allocate(backend, 2 * count);
    Random random = {count};
    for (int i = 0; i < PERIOD; i++)
        values[i] = (uint16_t)(0x3d80 + random_below(&random, 0x200) + (random_below(&random, 2) << 15));
    for (size_t at = 0; device && at < count; at += PERIOD)
        backend->upload(backend, device + at, values, 2 * (size_t)PERIOD);
    free(values);
    return device;
}

static HeadLayout heads(Backend *backend)
{
    static float rope[SEQ][HEAD_DIM / 2][2];
    for (int t = 0; t < SEQ; t++)
        for (int j = 0; j < HEAD_DIM / 2; j++)
            sincosf((float)t * powf(10000, -2.0F * (float)j / HEAD_DIM), &rope[t][j][1], &rope[t][j][0]);
    float *table = backend->allocate(backend, sizeof rope);
    backend->upload(backend, table, rope, sizeof rope);
    return (HeadLayout){SEQ,
                        WIDTH / HEAD_DIM,
                        WIDTH / HEAD_DIM,
                        HEAD_DIM,
                        table,
                        .rstd = backend->allocate(backend, sizeof(float) * TOKENS * 2 * WIDTH / HEAD_DIM)};
}

static double microseconds(Backend *backend, const MatmulArgs *args, int tiling, bool fused)
{
    Cuda *cuda = cuda_of(backend);
    MatmulArgs first = *args;
    first.epilogue = fused ? args->epilogue : EPILOGUE_NONE;
    for (int run = -2; run < RUNS; run++) {
        if (run == 0)
            backend->event_record(backend, 0);
        if (tiling == TUNED)
            backend->matmul(backend, &first);
        else
            CUDA_TRY(cuda, mma_matmul(&first, tiling, cuda->stream));
        if (!fused)
            cuda_epilogue(cuda, args);
    }
    backend->event_record(backend, 1);
    backend->wait(backend, EVERYTHING, &(Error){0});
    return 1e6 * backend->event_seconds(backend, 0, 1) / RUNS;
}

static void report(Backend *backend, const char *name, MatmulArgs args)
{
    for (int tiling = 0; tiling < mma_matmul_variants(&args); tiling++) {
        double fused = microseconds(backend, &args, tiling, true);
        printf("%-14s tiling %d: fused %4.0f us (%3.0f TFLOP/s), with a pass %4.0f us\n", name, tiling, fused,
               2e-6 * (double)(args.m * args.n * args.k) / fused, microseconds(backend, &args, tiling, false));
    }
    printf("%-14s the fastest plain matmul with a pass: %4.0f us\n", name, microseconds(backend, &args, TUNED, false));
    printf("%-14s the fastest fused matmul: %4.0f us\n", name, microseconds(backend, &args, TUNED, true));
}

int main(void)
{
    Error err;
    Backend *backend = NULL;
    if (backend_open(&backend, BACKEND_CUDA, (BackendOptions){.portable = true}, &err) < 0)
        return fprintf(stderr, "%s\n", err.message), 1;
    backend->rehearsing = true;
    MatmulArgs up = {TOKENS, HIDDEN, WIDTH, .batch = 1, .b_transposed = true, .scale = 1, .epilogue = EPILOGUE_RELU2};
    up.a = random_values(backend, (size_t)TOKENS * WIDTH);
    up.b = random_values(backend, (size_t)HIDDEN * WIDTH);
    up.c = backend->allocate(backend, 2 * (size_t)TOKENS * HIDDEN);
    report(backend, "relu2", up);

    MatmulArgs back = up, qkv = up;
    back.b_transposed = false;
    back.epilogue = EPILOGUE_RELU2_BACKWARD;
    back.activated = up.c;
    qkv.c = back.c = backend->allocate(backend, 2 * (size_t)TOKENS * HIDDEN);
    report(backend, "its derivative", back);

    qkv.epilogue = EPILOGUE_HEADS;
    qkv.heads = heads(backend);
    qkv.n = qkv_width(&qkv.heads);
    report(backend, "rope and norm", qkv);

    int status = backend->wait(backend, EVERYTHING, &err);
    if (status < 0)
        fprintf(stderr, "%s\n", err.message);
    backend->close(backend);
    return status < 0;
}
#else
int main(void)
{
    fputs("this build has no CUDA\n", stderr);
    return 1;
}
#endif
