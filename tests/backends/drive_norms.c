// Drivers for norms and mixes, alone and after a matmul.
#include "base/memory.h"
#include "tests/backends/cases.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

void drive_norm_forward(Trial *trial, const Case *shape)
{
    NormArgs a = {.tokens = shape->tokens, .width = shape->width};
    a.x = activations(trial, "x", elements(shape), shape->scale != 0 ? shape->scale : 3);
    a.y = output(trial, "y", ACTIVATIONS, elements(shape), ROUNDED_ONCE);
    a.rstd = output(trial, "rstd", FLOATS, a.tokens, FP32);
    trial->backend->norm_forward(trial->backend, &a);
}

void drive_norm_backward(Trial *trial, const Case *shape)
{
    NormArgs a = {.tokens = shape->tokens, .width = shape->width};
    float *y = bell(trial, elements(shape), 1);
    a.dy = leaning_gradient(trial, "dy", elements(shape), y);
    a.y = input(trial, "y", ACTIVATIONS, elements(shape), y);
    a.rstd = floats(trial, "rstd", a.tokens, 0.5F, 2);
    a.dx = result_with_add(trial, shape, "dx", elements(shape), &a.dx_add);
    trial->backend->norm_backward(trial->backend, &a);
}

// The first term that has the same x as term i.
static int first_use(const char *terms, int i)
{
    int first = 0;
    while (tolower(terms[first]) != tolower(terms[i]))
        first++;
    return first;
}

static MixArgs mix_inputs(Trial *trial, const Case *shape, float *first_x)
{
    static const float scales[] = {1, -0.5F, 0.25F, 2};
    MixArgs a = {.tokens = shape->tokens, .width = shape->width, .count = strlen(shape->terms)};
    for (int i = 0; i < a.count; i++) {
        int first = first_use(shape->terms, i);
        if (first == i)
            a.terms[i].x =
                input(trial, "x", ACTIVATIONS, elements(shape), i ? bell(trial, elements(shape), 1) : first_x);
        if (first == i && strchr("tu", tolower(shape->terms[i]))) {
            int32_t *ids = random_ids(trial, shape);
            a.terms[i].ids = input_bytes(trial, "ids", ids, a.tokens * sizeof *ids);
            free(ids);
        }
        if (first == i && tolower(shape->terms[i]) == 't')
            a.terms[i].row_scales = floats(trial, "row scales", a.tokens, 0.5F, 2);
        const MixTerm *same = &a.terms[first];
        a.terms[i] = (MixTerm){same->x, .scale = scales[i % COUNT_OF(scales)], .repeats = first == i ? 0 : first + 1,
                               .ids = same->ids, .row_scales = same->row_scales};
        if (isupper(shape->terms[i]))
            a.terms[i].weight = floats(trial, "weight", 1, 1.1F, 1.4F);
    }
    return a;
}

static Fp8Copy mix_copy(Trial *trial, const Case *shape, Fp8Format format)
{
    if (!shape->format)
        return (Fp8Copy){0};
    // After a matmul, the card's values have been through bf16.
    Fp8Copy copy = {.fp8 = {format, output(trial, "scale", FLOATS, 2, shape->k ? ROUNDED_ONCE : FP32)}};
    double tolerance = !shape->k ? ROUNDED_ONCE : format == FP8_E4M3 ? ROUNDED_TO_E4M3 : ROUNDED_TO_E5M2;
    copy.bytes = fp8_output(trial, "bytes", copy.fp8, elements(shape), tolerance);
    copy.transposed = fp8_output(trial, "transposed", copy.fp8, elements(shape), tolerance);
    return copy;
}

static void add_mix_results(MixArgs *a, Trial *trial, const Case *shape)
{
    if (shape->sum)
        a->sum = output(trial, "sum", ACTIVATIONS, elements(shape), shape->k ? ROUNDED_TWICE : ROUNDED_ONCE);
    a->normed_channels = shape->normed_channels;
    if (shape->normed || shape->k)
        a->normed = updated(trial, "normed", ACTIVATIONS, elements(shape),
                            a->normed_channels ? filled(elements(shape), 0) : NULL, ROUNDED_TWICE);
    a->copy = mix_copy(trial, shape, FP8_E4M3);
}

void drive_mix_forward(Trial *trial, const Case *shape)
{
    MixArgs a = mix_inputs(trial, shape, bell(trial, elements(shape), 1));
    add_mix_results(&a, trial, shape);
    trial->backend->mix_forward(trial->backend, &a);
}

// `dnormed` is NULL for a random one, if the shape has any.
static MixArgs mix_backward_args(Trial *trial, const Case *shape, const void *dnormed)
{
    float *x = bell(trial, elements(shape), 1);
    const void *dsum = shape->sum ? leaning_gradient(trial, "dsum", elements(shape), x) : NULL;
    if (shape->normed)
        dnormed = leaning_gradient(trial, "dnormed", elements(shape), x);
    MixArgs a = mix_inputs(trial, shape, x);
    a.dsum = dsum;
    a.dnormed = dnormed;
    a.added_channels = shape->inputs;
    a.dnormed_add = shape->inputs ? activations(trial, "gates' share", a.tokens * shape->inputs, 1) : NULL;
    for (int i = 0; i < a.count; i++) {
        MixTerm *term = &a.terms[i];
        if (term->weight)
            term->dweight = gradient(trial, "dweight", 1, ROUNDED_OFTEN);
        if (!term->repeats) {
            term->dx = result_with_add(trial, shape, "dx", elements(shape), &term->dx_add);
            a.copied = i;
        }
    }
    a.copy = mix_copy(trial, shape, FP8_E5M2);
    return a;
}

void drive_mix_backward(Trial *trial, const Case *shape)
{
    MixArgs a = mix_backward_args(trial, shape, NULL);
    trial->backend->mix_backward(trial->backend, &a);
}

static MatmulArgs matmul_before(Trial *trial, const Case *shape, bool backward)
{
    MatmulArgs p = {shape->tokens, shape->width, shape->k, .batch = 1, .scale = 1, .add_scale = 1};
    p.b_transposed = shape->fp8_operands || !backward;
    float *a = bell(trial, p.m * p.k, 1), *b = bell(trial, p.n * p.k, 1.5F / sqrtf(p.k));
    if (shape->fp8_operands) {
        p.a8.format = backward ? FP8_E5M2 : FP8_E4M3;
        p.b8.format = FP8_E4M3;
    }
    p.a = p.a8.format ? fp8_input(trial, "a", &p.a8, sqrtf(p.k), p.m * p.k, a)
                      : input(trial, "a", ACTIVATIONS, p.m * p.k, a);
    p.b = p.b8.format ? fp8_input(trial, "b", &p.b8, 1.5F, p.n * p.k, b) : input(trial, "b", ACTIVATIONS, p.n * p.k, b);
    return p;
}

static void run_both(Backend *backend, const MatmulNormArgs *args)
{
    if (backend->matmul_with_norm && backend->matmul_with_norm(backend, args))
        return;
    backend->matmul(backend, &args->matmul);
    backend_run_norm(backend, args);
}

// c takes the place of the last term, unless that is a table.
void drive_matmul_norm_forward(Trial *trial, const Case *shape)
{
    MatmulNormArgs both = {.matmul = matmul_before(trial, shape, false)};
    const void *c = both.matmul.c = result_with_add(trial, shape, "c", elements(shape), &both.matmul.add);
    NormArgs norm = {shape->tokens, shape->width, .x = c};
    MixArgs mix;
    if (*shape->terms) {
        mix = mix_inputs(trial, shape, bell(trial, elements(shape), 1));
        MixTerm *term = &mix.terms[mix.terms[mix.count - 1].ids ? 0 : mix.count - 1];
        *term = (MixTerm){c, term->weight, .scale = term->scale};
        add_mix_results(&mix, trial, shape);
        both.mix = &mix;
    } else {
        norm.y = output(trial, "y", ACTIVATIONS, elements(shape), ROUNDED_TWICE);
        norm.rstd = output(trial, "rstd", FLOATS, norm.tokens, ROUNDED_ONCE);
        both.norm = &norm;
    }
    run_both(trial->backend, &both);
}

// Rows whose RMS is 1, as a norm's are.
static float *signs(Trial *trial, int64_t count)
{
    float *values = bell(trial, count, 1);
    for (int64_t i = 0; i < count; i++)
        values[i] = copysignf(1, values[i]);
    return values;
}

void drive_matmul_norm_backward(Trial *trial, const Case *shape)
{
    MatmulNormArgs both = {matmul_before(trial, shape, true), .backward = true};
    const void *c = both.matmul.c = spoilt(trial, "c", elements(shape), filled(elements(shape), 0));
    NormArgs norm = {shape->tokens, shape->width, .dy = c};
    MixArgs mix;
    if (*shape->terms) {
        mix = mix_backward_args(trial, shape, c);
        both.mix = &mix;
    } else {
        norm.y = input(trial, "y", ACTIVATIONS, elements(shape), signs(trial, elements(shape)));
        norm.rstd = floats(trial, "rstd", norm.tokens, 0.5F, 2);
        norm.dx = result_with_add(trial, shape, "dx", elements(shape), &norm.dx_add);
        both.norm = &norm;
    }
    run_both(trial->backend, &both);
}
