// Drivers for the kernels that read or write FP8.
#include "tests/backends/cases.h"

#include "formula/derive.h"
#include "formula/parse.h"
#include "tests/support/card.h"
#include "tests/support/check.h"

#include <math.h>
#include <stdlib.h>

void drive_quantise(Trial *trial, const Case *shape)
{
    int64_t count = elements(shape);
    QuantiseArgs a = {shape->tokens, shape->width, .x = activations(trial, "x", count, shape->scale)};
    a.y.fp8 = fp8_to_write(trial, shape->format);
    a.y.bytes = fp8_output(trial, "y", a.y.fp8, count, 0);
    a.y.transposed = shape->skipped ? NULL : fp8_output(trial, "transposed", a.y.fp8, count, 0);
    QuantiseArgs small = {32, 80, .x = activations(trial, "small", 32L * 80, 5),
                          .y.fp8 = fp8_to_write(trial, shape->format)};
    small.y.bytes = fp8_output(trial, "small y", small.y.fp8, small.rows * small.cols, 0);
    a.next = &small;
    trial->backend->quantise(trial->backend, &a);
}

static void *operand(Trial *trial, const char *name, Fp8 *fp8, int64_t count, float deviation, float reach)
{
    return fp8_input(trial, name, fp8, reach, count, bell(trial, count, deviation));
}

void drive_fp8_matmul(Trial *trial, const Case *shape)
{
    MatmulArgs p = {shape->m, shape->n, shape->k, .batch = 1, .b_transposed = true, .scale = 1, .add_scale = 1};
    p.a8.format = shape->format;
    p.b8.format = p.activated8.format = FP8_E4M3;
    take_epilogue(&p, trial, shape);
    int64_t count = p.m * p.n;
    p.a = operand(trial, "a", &p.a8, p.m * p.k, 1, sqrtf(p.k));
    p.b = operand(trial, "b", &p.b8, p.n * p.k, 1.5F / sqrtf(p.k), 1.5F);
    if (p.epilogue == EPILOGUE_RELU2_BACKWARD)
        p.activated = fp8_input(trial, "activated", &p.activated8, 20, count, rectified_bell(trial, count));
    if (p.epilogue == EPILOGUE_HEADS) {
        p.c = output(trial, "c", ACTIVATIONS, count, ROUNDED_TWICE);
    } else if (p.epilogue) {
        p.c8 = fp8_to_write(trial, shape->format);
        p.c = fp8_output(trial, "c", p.c8, count, shape->format == FP8_E4M3 ? ROUNDED_TO_E4M3 : ROUNDED_TO_E5M2);
    } else {
        p.c = result_with_add(trial, shape, "c", count, &p.add);
    }
    p.lookup = take_lookup(&(LookupArgs){0}, &p, trial, shape);
    trial->backend->matmul(trial->backend, &p);
}

// The slots of an activation's program. RESULTS has the result, or the gradients of x and y, and then that of s.
enum { X, Y, S, SEED, RESULTS };

static Program *activation_program(const Case *shape, bool backward)
{
    ProgramSlot rows = {SLOT_ACTIVATION, shape->n, .per_row = true}, vector = {SLOT_FP32, .cols = shape->n};
    ProgramDraft draft = {.graph = formula_graph_new(shape->n)};
    Bindings names = {0};
    Error err;
    int leaves[RESULTS], gradients[SEED], result = 0;
    for (int i = 0; i < RESULTS; i++)
        leaves[i] = formula_load(draft.graph, program_add_slot(&draft, i == S ? vector : rows));
    for (int i = 0; i < SEED; i++)
        assert_ok(bindings_add(&names, (const char *[]){"x", "y", "s"}[i], leaves[i], &err));
    assert_ok(formula_parse(&result, draft.graph, &names, &(Dialect){0}, shape->terms, &err));
    formula_derive(gradients, draft.graph, result, leaves[SEED], leaves, SEED);
    if (!backward)
        program_add_store(&draft, rows, result);
    for (int i = 0; backward && i < SEED; i++)
        if (i != Y || shape->gated)
            program_add_gradient(&draft, draft.slots[i], gradients[i], 0);
    Program *program = NULL;
    assert_ok(program_build(&program, &draft, &err));
    free(draft.graph);
    return program;
}

static void place_halves(FormulaArgs *formula, int first, char *tensor, int halves, const Trial *trial)
{
    for (int64_t half = 0; half < halves; half++) {
        formula->arrays[first + half] =
            tensor + half * formula->program->width * trial->backend->traits.activation_bytes;
        formula->strides[first + half] = (int64_t)halves * formula->program->width;
    }
}

// An MLP's first matmul with its activation, or in E5M2 the way back through its second.
void drive_fp8_formula(Trial *trial, const Case *shape)
{
    bool backward = shape->format == FP8_E5M2;
    int halves = 1 + shape->gated, results = backward ? halves : 1;
    int64_t count = (int64_t)shape->m * shape->n;
    Program *program = activation_program(shape, backward);
    FormulaArgs formula = {program, shape->m, shape->m, .arrays[S] = floats(trial, "s", shape->n, 0.5F, 2)};
    MatmulArgs p = {shape->m,
                    (backward ? 1 : halves) * shape->n,
                    shape->k,
                    .batch = 1,
                    .b_transposed = true,
                    .scale = 1,
                    .a8.format = shape->format,
                    .b8.format = FP8_E4M3,
                    .formulas = &formula,
                    .formula_count = 1,
                    .c_is_scratch = backward};
    p.a = operand(trial, "a", &p.a8, p.m * p.k, 1, sqrtf(p.k));
    p.b = operand(trial, "b", &p.b8, p.n * p.k, 1.5F / sqrtf(p.k), 1.5F);
    p.c = backward ? spoilt(trial, "c", count, filled(count, 0))
                   : output(trial, "c", ACTIVATIONS, halves * count, ROUNDED_ONCE);
    void *wide = backward && !shape->gated ? p.c : spoilt(trial, "wide", results * count, filled(results * count, 0));
    place_halves(&formula, X, backward ? activations(trial, "x", halves * count, 1) : p.c, halves, trial);
    place_halves(&formula, RESULTS, wide, results, trial);
    if (backward) {
        formula.arrays[SEED] = p.c;
        formula.arrays[RESULTS + halves] = gradient(trial, "ds", shape->n, ROUNDED_TWICE);
    }
    p.narrowed = (QuantiseArgs){p.m, results * shape->n, wide, .y.fp8 = fp8_to_write(trial, shape->format)};
    trial->tensors[trial->count - 1].tolerance = ROUNDED_ONCE; // the reach is of rows that a card has rounded
    p.narrowed.y.bytes =
        fp8_output(trial, "narrowed", p.narrowed.y.fp8, results * count, backward ? ROUNDED_TO_E5M2 : ROUNDED_TO_E4M3);
    trial->backend->matmul(trial->backend, &p);
    BackendOptions options = trial->backend->options;
    bool must_fuse = trial->backend->stream && !options.libraries_only && (!options.deterministic || card_is_hopper());
    if (must_fuse && (trial->backend->slow_path != NULL) != shape->skipped)
        buffer_puts(&trial->faults, shape->skipped ? "; it was fused" : "; it was not fused");
    free(program);
}

void drive_fp8_weight_gradient(Trial *trial, const Case *shape)
{
    MatmulArgs p = {shape->m, shape->n, shape->k, .batch = 1, .scale = 1, .add_scale = 1};
    p.a_transposed = p.b_transposed = p.c_fp32 = true;
    p.c_transposed = shape->format == FP8_E4M3;
    p.a8.format = shape->format;
    p.b8.format = shape->format == FP8_E4M3 ? FP8_E5M2 : FP8_E4M3;
    // With one sign throughout, a sum grows until the tensor cores would drop its next terms.
    float *a = shape->skewed ? between(trial, p.m * p.k, 0, 1) : bell(trial, p.m * p.k, 1);
    float *b = shape->skewed ? between(trial, p.n * p.k, 0, 0.1F) : bell(trial, p.n * p.k, 0.1F);
    p.a = fp8_input(trial, "a", &p.a8, 20, p.m * p.k, a);
    p.b = fp8_input(trial, "b", &p.b8, 2, p.n * p.k, b);
    p.add = p.c = gradient(trial, "c", p.m * p.n, ROUNDED_TWICE);
    trial->backend->matmul(trial->backend, &p);
}
