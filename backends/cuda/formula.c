// Formulas on this backend's card: as passes of their own, and after or within a matmul.
#include "backends/cuda/common/context.h"
#include "backends/cuda/formula/fused.h"
#include "backends/cuda/formula/pass.h"
#include "backends/cuda/matmul.h"
#include "backends/cuda/tuning.h"
#include "backends/fp8.h"
#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>

struct Formulas {
    FormulaCard card;
};

static void check(Cuda *cuda, int status, const Error *err)
{
    if (status < 0)
        cuda_fail(cuda, "%s", err->message);
}

// NULL after any failure.
static FormulaCard *card_of(Cuda *cuda)
{
    if (!cuda->formulas) {
        Error err;
        cuda->formulas = xcalloc(1, sizeof *cuda->formulas);
        cuda->formulas->card = (FormulaCard){.compile = nvrtc_compile,
                                             .target = {cuda->arch, CUDART_VERSION / 1000},
                                             .sms = cuda->sms,
                                             .hopper = cuda->hopper,
                                             .workspace_bytes = WORKSPACE_BYTES};
        check(cuda, driver_load(&cuda->formulas->card.driver, &err), &err);
    }
    cuda->formulas->card.stream = cuda->stream;
    cuda->formulas->card.workspace = cuda->workspace;
    return cuda->failed ? NULL : &cuda->formulas->card;
}

void cuda_formula(Backend *self, const FormulaArgs *args)
{
    Error err;
    FormulaCard *card = card_of(cuda_of(self));
    if (card && self->surveying)
        pass_foresee(card, args);
    else if (card)
        check(cuda_of(self), pass_launch(card, args, &err), &err);
}

static void run_as_passes(Cuda *cuda, const MatmulArgs *args)
{
    MatmulArgs plain = *args;
    plain.formula_count = 0;
    cuda_matmul(&cuda->backend, &plain);
    for (int i = 0; i < args->formula_count; i++)
        cuda_formula(&cuda->backend, &args->formulas[i]);
    const QuantiseArgs *last = &args->narrowed;
    if (last->y.fp8.format && !cuda->backend.surveying)
        cuda_find_scale(cuda, last->y.fp8, last->x, fp8_first_rows(last->rows), last->cols, FORMULA_HEADROOM);
}

// The whole matmul then makes these rows again. Their sums are lost in the end of the workspace.
static void scale_by_first_rows(Cuda *cuda, const MatmulArgs *args)
{
    MatmulArgs first = *args;
    FormulaArgs formula = *args->formulas;
    const Program *program = formula.program;
    for (const ProgramStore *store = program->stores; store < program->stores + program->store_count; store++)
        if (!program->slots[store->slot].per_row)
            formula.arrays[store->slot] = (float *)cuda->workspace + WORKSPACE_BYTES / sizeof(float) - program->width;
    first.m = formula.rows = fp8_first_rows(args->m);
    first.formulas = &formula;
    run_as_passes(cuda, &first);
}

// The fused kernel's variants come first, and then the passes.
static void run_algorithm(Cuda *cuda, const void *context, int algorithm)
{
    const MatmulArgs *args = context;
    bool narrows = args->narrowed.y.fp8.format != FP8_NONE;
    if (algorithm == fused_variants(&cuda->formulas->card)) {
        run_as_passes(cuda, args);
        if (narrows && !cuda->backend.surveying)
            cuda_convert_to_fp8(cuda, &args->narrowed);
        return;
    }
    if (narrows)
        scale_by_first_rows(cuda, args);
    Error err;
    cuda->backend.launches[args->a8.format ? ROUTE_OWN_FP8 : ROUTE_OWN_MATMUL]++;
    check(cuda, fused_launch(&cuda->formulas->card, args, algorithm, &err), &err);
}

void cuda_matmul_with_formulas(Cuda *cuda, const MatmulArgs *args)
{
    FormulaCard *card = card_of(cuda);
    if (!card)
        return;
    const Module *fused = NULL;
    const char *obstacle = cuda->hopper || cuda_offers_mma(cuda, args) ? fused_foresee(&fused, card, args)
                                                                       : "the formula is a pass of its own";
    int as_passes = fused_variants(card), algorithm = as_passes;
    if (fused && !cuda->backend.surveying) {
        char key[128];
        snprintf(key, sizeof key, "%lldx%lldx%lld formula %.16s", (long long)args->m, (long long)args->n,
                 (long long)args->k, fused->key.hex);
        algorithm = tuning_choose(cuda, key, as_passes + !cuda_always_fuses(cuda, args), run_algorithm, args);
    }
    run_algorithm(cuda, args, algorithm);
    if (algorithm == as_passes)
        cuda->backend.slow_path = obstacle ? obstacle : "the formula is a pass of its own, as fusing it is slower";
}

void cuda_formulas_close(Cuda *cuda)
{
    if (cuda->formulas)
        modules_close(&cuda->formulas->card);
    free(cuda->formulas);
}
