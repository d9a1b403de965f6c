// Rope and QK norm.
#include "backends/cpu/kernels.h"

// A direction of -1 undoes a direction of 1.
VECTORISED static void rotate(const HeadsArgs *args, float *y, const float *x, int64_t token, float direction)
{
    int half = args->head_dim / 2;
    const float *angles = row_of(args->rope, token % args->seq, args->head_dim);
#pragma omp simd
    for (int j = 0; j < half; j++) {
        float a = x[j], b = x[j + half], cosine = angles[2 * j], sine = direction * angles[2 * j + 1];
        y[j] = a * cosine + b * sine;
        y[j + half] = b * cosine - a * sine;
    }
}

static float gain_of(const HeadsArgs *args, int head)
{
    return head < args->gained ? usable_gain(args->gains[head]) : 1;
}

void cpu_heads_forward(Backend *self, const HeadsArgs *args)
{
    (void)self;
    int size = args->head_dim;
#pragma omp parallel for
    for (int64_t t = 0; t < args->tokens; t++)
        for (int head = 0; head < args->heads; head++) {
            float *y = row_of(args->y, t, args->y_stride) + head * size;
            rotate(args, y, row_of(args->x, t, args->x_stride) + head * size, t, 1);
            if (args->rstd)
                args->rstd[t * args->rstd_stride + head] = gain_of(args, head) * vector_norm(size, y, y);
            if (head < args->gained)
                vector_scale_add(size, y, gain_of(args, head), y, NULL);
        }
}

static float gain_gradient(const HeadsArgs *args, int head)
{
    int size = args->head_dim;
    double sum = 0;
    for (int64_t t = 0; t < args->tokens; t++)
        sum += vector_dot(size, row_of(args->dy, t, args->x_stride) + head * size,
                          row_of(args->y, t, args->y_stride) + head * size);
    return sum / gain_of(args, head);
}

static const float *offset_gradient(float *to, const HeadsArgs *args, const float *dy, int64_t t)
{
    int half = args->head_dim / 2;
    for (int i = 0; i < args->head_dim; i++)
        to[i] = i % half < half - args->offset / 2 ? dy[i] : (t + 1) % args->seq ? dy[args->x_stride + i] : 0;
    return to;
}

void cpu_heads_backward(Backend *self, const HeadsArgs *args)
{
    (void)self;
    for (int head = 0; head < args->gained; head++)
        args->dgains[head] = gain_gradient(args, head);
    int size = args->head_dim;
#pragma omp parallel for
    for (int64_t t = 0; t < args->tokens; t++)
        for (int head = 0; head < args->heads; head++) {
            const float *dy = row_of(args->dy, t, args->x_stride) + head * size;
            int64_t first = t * (args->dx_stride ? args->dx_stride : args->x_stride) + head * size;
            float wide[size], moved[size], *dx = args->dx8.format ? wide : (float *)args->dx + first;
            dy = args->offset ? offset_gradient(moved, args, dy, t) : dy;
            if (args->rstd) {
                float normed[size];
                vector_scale_add(size, normed, 1 / gain_of(args, head),
                                 row_of(args->y, t, args->y_stride) + head * size, NULL);
                vector_norm_backward(size, dx, dy, normed, args->rstd[t * args->rstd_stride + head], NULL);
            }
            rotate(args, dx, args->rstd ? dx : dy, t, -1);
            if (args->dx8.format)
                cpu_to_fp8((uint8_t *)args->dx + first, args->dx8, dx, size);
        }
}
