// A matmul and its norm: one Hopper kernel, or two kernels if that is faster.
#include "backends/cuda/hopper/matmul_norm.h"

#include "backends/cuda/tuning.h"

#include <stdio.h>

enum { FUSED, APART, ALGORITHMS };

static void run_algorithm(Cuda *cuda, const void *context, int algorithm)
{
    const MatmulNormArgs *args = context;
    if (algorithm == APART) {
        cuda->backend.matmul(&cuda->backend, &args->matmul);
        backend_run_norm(&cuda->backend, args);
        return;
    }
    cuda->backend.launches[args->matmul.a8.format ? ROUTE_OWN_FP8 : ROUTE_OWN_MATMUL]++;
    hopper_matmul_norm(cuda, args);
}

bool cuda_matmul_with_norm(Backend *self, const MatmulNormArgs *args)
{
    if (!hopper_matmul_norm_supports(args))
        return false;
    const MatmulArgs *m = &args->matmul;
    char key[128];
    snprintf(key, sizeof key, "%lldx%lldx%lld%s%s, norm of %d terms%s%s", (long long)m->m, (long long)m->n,
             (long long)m->k, m->a8.format ? " fp8" : "", m->add ? " add" : "", args->mix ? args->mix->count : 0,
             args->backward ? " backward" : "", args->mix && args->mix->copy.bytes ? " to fp8" : "");
    if (tuning_choose(cuda_of(self), key, ALGORITHMS, run_algorithm, args) == APART)
        return false;
    run_algorithm(cuda_of(self), args, FUSED);
    return true;
}
