// h = a h + b along each row, and its gradients.
#include "backends/cpu/kernels.h"

#include <sys/param.h>

enum { STRIP = 64 }; // channels that a thread takes through a row

// Whether the token's h depends on the one before.
static bool continues(const ScanArgs *args, int64_t token)
{
    return token % args->seq != (args->document_starts ? args->document_starts[token] : 0);
}

VECTORISED static void forward_strip(const ScanArgs *args, int64_t first_token, int from, int to)
{
    const float *a = args->a, *b = args->b;
    float *h = args->h;
    for (int64_t t = first_token; t < first_token + args->seq; t++) {
        bool carries = continues(args, t);
#pragma omp simd
        for (int64_t i = t * args->width + from; i < t * args->width + to; i++)
            h[i] = (carries ? a[i] * h[i - args->width] : 0) + b[i];
    }
}

VECTORISED static void backward_strip(const ScanArgs *args, int64_t first_token, int from, int to)
{
    const float *a = args->a, *h = args->h, *dh = args->dh, *da_add = args->da_add, *db_add = args->db_add;
    float *da = args->da, *db = args->db, from_later[STRIP] = {0};
    for (int64_t t = first_token + args->seq - 1; t >= first_token; t--) {
        bool carries = continues(args, t);
        for (int c = from; c < to; c++) {
            int64_t i = t * args->width + c;
            float g = dh[i] + from_later[c - from];
            from_later[c - from] = carries ? a[i] * g : 0;
            da[i] = (carries ? g * h[i - args->width] : 0) + (da_add ? da_add[i] : 0);
            db[i] = g + (db_add ? db_add[i] : 0);
        }
    }
}

static void each_strip(const ScanArgs *args, void (*run)(const ScanArgs *, int64_t, int, int))
{
#pragma omp parallel for collapse(2)
    for (int64_t first_token = 0; first_token < args->tokens; first_token += args->seq)
        for (int from = 0; from < args->width; from += STRIP)
            run(args, first_token, from, MIN(from + STRIP, args->width));
}

void cpu_scan_forward(Backend *self, const ScanArgs *args)
{
    (void)self;
    each_strip(args, forward_strip);
}

void cpu_scan_backward(Backend *self, const ScanArgs *args)
{
    (void)self;
    each_strip(args, backward_strip);
}
