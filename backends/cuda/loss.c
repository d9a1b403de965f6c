// The loss: within the head's matmul or as a pass after it, whichever is faster for the shape.
#include "backends/cuda/hopper/head_loss.h"
#include "backends/cuda/tuning.h"

#include <stdio.h>

// Algorithms 0 to fused - 1 are the fused kernel's variants, and the last is the pass.
typedef struct {
    const LossArgs *args;
    int fused;
} Call;

static void run_algorithm(Cuda *cuda, const void *context, int algorithm)
{
    const Call *call = context;
    if (algorithm < call->fused) {
        cuda->backend.launches[call->args->gradient ? ROUTE_OWN_FP8 : ROUTE_OWN_MATMUL]++;
        CUDA_TRY(cuda, hopper_head_loss(call->args, algorithm, cuda->workspace, cuda->sms, cuda->stream));
        return;
    }
    if (call->args->head)
        cuda->backend.matmul(&cuda->backend, call->args->head);
    cuda_loss_pass(cuda, call->args);
}

void cuda_loss(Backend *self, const LossArgs *args)
{
    Cuda *cuda = cuda_of(self);
    Call call = {.args = args};
    int algorithm = 0;
    if (args->head && cuda->hopper) {
        call.fused = hopper_head_loss_variants(args, WORKSPACE_BYTES, cuda->sms);
        char key[128];
        snprintf(key, sizeof key, "%lldx%lldx%lld%s loss", (long long)args->head->m, (long long)args->head->n,
                 (long long)args->head->k, args->gradient ? " e4m3" : "");
        algorithm = tuning_choose(cuda, key, call.fused + 1, run_algorithm, &call);
        if (algorithm == call.fused)
            self->slow_path =
                call.fused ? "the loss is a pass of its own, as fusing it is slower" : "the loss is a pass of its own";
    }
    run_algorithm(cuda, &call, algorithm);
}
