// Soft-capped cross entropy, and its gradient in place.
#include "backends/cpu/kernels.h"
#include "backends/fp8.h"
#include "base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// The slope of cap tanh(x / cap) is 1 - (capped / cap)^2.
VECTORISED static void write_gradient(int n, float *dx, const float *capped, const float *dcapped, float scale,
                                      float cap)
{
    float inverse = cap != 0 ? 1 / cap : 0;
#pragma omp simd
    for (int i = 0; i < n; i++)
        dx[i] = scale * dcapped[i] * (1 - capped[i] * inverse * capped[i] * inverse);
}

static void token_loss(const LossArgs *args, int64_t t, float *capped, float *weights)
{
    int n = args->vocab, target = args->targets[t];
    float *logits = row_of(args->logits, t, args->stride);
    if (args->softcap != 0)
        vector_softcap(n, capped, logits, args->softcap);
    else
        memcpy(capped, logits, sizeof(float) * n);

    float most = vector_max(n, capped), sum = vector_exp(n, weights, capped, most);
    args->losses[t] = logf(sum) + (most - capped[target]);
    if (args->gradient_scale == 0)
        return;

    weights[target] -= sum;
    write_gradient(n, logits, capped, weights, args->gradient_scale / sum, args->softcap);
    memset(logits + n, 0, sizeof(float) * (args->stride - n));
    if (args->gradient)
        cpu_to_fp8((uint8_t *)args->gradient + t * args->stride, args->gradient8, logits, args->stride);
}

void cpu_loss(Backend *self, const LossArgs *args)
{
    if (args->head)
        self->matmul(self, args->head);
    if (args->gradient)
        *args->gradient8.scale = fp8_scale(FP8_E5M2, args->gradient_scale);
#pragma omp parallel
    {
        float *capped = xcalloc(args->vocab, sizeof(float)), *weights = xcalloc(args->vocab, sizeof(float));
#pragma omp for
        for (int64_t t = 0; t < args->tokens; t++)
            token_loss(args, t, capped, weights);
        free(capped);
        free(weights);
    }
}
