// The tuner may choose any tiling of our matmul kernels, or one of cuDNN's, so each must agree with the CPU on every
// case. An argument picks the cases that have it in their names.
#include "tests/backends/cases.h"
#include "tests/support/card.h"

#include <stdio.h>
#include <string.h>

#ifdef AUTORESEARCH_HAVE_CUDA
#include "backends/backend.h"
#include "backends/cuda/common/context.h"
#include "backends/cuda/cudnn_matmul.h"
#include "backends/cuda/hopper/matmul.h"
#include "backends/cuda/mma/matmul.h"

static int tiling, tilings;

static void matmul_by_cudnn(Cuda *cuda, const MatmulArgs *args, int variant)
{
    CudnnMatmul *matmul = cudnn_matmul_build(cuda, args, variant);
    cudnn_matmul_run(cuda, matmul, args);
    CUDA_TRY(cuda, cudaStreamSynchronize(cuda->stream));
    cudnn_matmul_free(matmul);
}

static void matmul_with_tiling(Backend *self, const MatmulArgs *args)
{
    Cuda *cuda = cuda_of(self);
    int hopper = cuda->hopper ? hopper_matmul_variants(args) : 0;
    int own = hopper + (args->lookup ? 0 : mma_matmul_variants(args));
    tilings = own + cudnn_matmul_variants(args);
    if (tiling < hopper)
        CUDA_TRY(cuda, hopper_matmul(args, tiling, cuda->sms, cuda->stream));
    else if (tiling < own)
        CUDA_TRY(cuda, mma_matmul(args, tiling - hopper, cuda->stream));
    else if (tiling < tilings)
        matmul_by_cudnn(cuda, args, tiling - own);
}

static void check_case(const Case *shape, Backend *card, Backend *cpu, int *passed, int *failed)
{
    Error err;
    Trial want, got;
    bool alive = case_run(&want, shape, cpu, &err) == 0;
    for (tiling = 0, tilings = 1; alive && tiling < tilings; tiling++) {
        alive = case_run(&got, shape, card, &err) == 0;
        if (!alive)
            break;
        Buffer report = {0};
        if (tilings && trials_agree(&report, &got, &want, false))
            ++*passed;
        else if (tilings && ++*failed)
            printf("FAIL %s, tiling %d:%s\n", shape->name, tiling, buffer_text(&report));
        buffer_free(&report);
        trial_free(&got);
    }
    if (alive && tilings == 0 && case_route(shape) != ROUTE_LIBRARY && (!shape->vocab || cuda_of(card)->hopper)) {
        ++*failed;
        printf("FAIL %s: no matmul of ours takes it\n", shape->name);
    }
    if (alive) {
        trial_free(&want);
    } else {
        ++*failed;
        printf("FAIL %s, tiling %d: %s\n", shape->name, tiling, err.message);
    }
}

static void run_cases(Backend *card, const char *part, int *passed, int *failed)
{
    Backend *cpu = cpu_backend_open((BackendOptions){0});
    card->matmul = matmul_with_tiling;
    for (int i = 0; i < case_count; i++)
        if (strstr(cases[i].name, part) &&
            (cases[i].drive == drive_matmul || (cases[i].drive == drive_fp8_matmul && card_has_fp8())))
            check_case(&cases[i], card, cpu, passed, failed);
    cpu->close(cpu);
}
#endif

int main(int argc, char **argv)
{
    Error err;
    Backend *card = NULL;
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (backend_open(&card, BACKEND_CUDA, (BackendOptions){0}, &err) < 0)
        return report_no_backend("tilings", &err);
    int passed = 0, failed = 0;
#ifdef AUTORESEARCH_HAVE_CUDA
    run_cases(card, argc > 1 ? argv[1] : "", &passed, &failed);
#else
    (void)argc, (void)argv;
#endif
    card->close(card);
    printf("%d passed, %d failed\n", passed, failed);
    return failed > 0 || passed == 0;
}
