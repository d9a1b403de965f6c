// The driver of the loss with the head's matmul.
#include "tests/backends/cases.h"

#include "tests/support/card.h"

#include <math.h>
#include <stdlib.h>

// Each is -size, 0 or size.
static float *signs(Trial *trial, int64_t count, float size)
{
    float *values = filled(count, 0);
    for (int64_t i = 0; i < count; i++)
        values[i] = size * ((float)random_below(&trial->random, 3) - 1);
    return values;
}

// The logits are small whole multiples of a power of two, so no backend rounds them, and the bounds are the loss's own.
// In a skewed case each token is its target's row of the weights, which makes the target all but certain.
void drive_head_loss(Trial *trial, const Case *shape)
{
    int64_t m = shape->tokens, n = shape->stride ? shape->stride : shape->vocab, k = shape->width;
    float size = shape->skewed ? 0.5F : exp2f(roundf(log2f(7 / sqrtf(k))));
    float *x = signs(trial, m * k, 1), *weights = signs(trial, n * k, size);
    int32_t targets[m];
    for (int64_t t = 0; t < m; t++) {
        targets[t] = t ? (int32_t)random_below(&trial->random, shape->vocab) : shape->vocab - 1;
        for (int64_t i = 0; shape->skewed && i < k; i++)
            x[t * k + i] = weights[targets[t] * k + i] / size;
    }

    MatmulArgs head = {m, n, k, .batch = 1, .b_transposed = true, .scale = 1};
    LossArgs a = {m, shape->vocab, n, shape->softcap, .gradient_scale = 1.0F / 3000, .head = &head};
    if (shape->format) {
        head.a8.format = head.b8.format = FP8_E4M3;
        head.a = fp8_input(trial, "x", &head.a8, 20, m * k, x);
        head.b = fp8_input(trial, "weights", &head.b8, 3, n * k, weights);
        head.c = a.logits = spoilt(trial, "logits", m * n, NULL);
        a.gradient8 = fp8_to_write(trial, shape->format);
        a.gradient = fp8_output(trial, "dlogits", a.gradient8, m * n, ROUNDED_TO_E5M2);
    } else {
        head.a = input(trial, "x", ACTIVATIONS, m * k, x);
        head.b = input(trial, "weights", ACTIVATIONS, n * k, weights);
        head.c = a.logits = output(trial, "dlogits", ACTIVATIONS, m * n, ROUNDED_OFTEN);
    }
    a.targets = input_bytes(trial, "targets", targets, sizeof targets);
    // A certain target's loss is the others' weight, so it has that weight's error.
    a.losses = output(trial, "losses", FLOATS, m, shape->skewed ? ROUNDED_ONCE : 5 * FP32);
    trial->backend->loss(trial->backend, &a);
    bool must_fuse = trial->backend->stream && !trial->backend->options.portable && card_is_hopper();
    if (must_fuse && (trial->backend->slow_path != NULL) != shape->skipped)
        buffer_puts(&trial->faults, shape->skipped ? "; it was fused" : "; it was not fused");
}
