// Formulas on this backend's card: as passes of their own, and after or within a matmul.
#include "backends/cuda/common/context.h"
#include "backends/cuda/formula/pass.h"
#include "base/memory.h"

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
                                             .stream = cuda->stream,
                                             .workspace = cuda->workspace,
                                             .workspace_bytes = WORKSPACE_BYTES};
        check(cuda, driver_load(&cuda->formulas->card.driver, &err), &err);
    }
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

void cuda_matmul_with_formulas(Cuda *cuda, const MatmulArgs *args)
{
    MatmulArgs plain = *args;
    plain.formula_count = 0;
    cuda_matmul(&cuda->backend, &plain);
    for (int i = 0; i < args->formula_count; i++)
        cuda_formula(&cuda->backend, &args->formulas[i]);
    cuda->backend.slow_path = "the formula is a pass of its own";
}

void cuda_formulas_close(Cuda *cuda)
{
    if (cuda->formulas)
        modules_close(&cuda->formulas->card);
    free(cuda->formulas);
}
