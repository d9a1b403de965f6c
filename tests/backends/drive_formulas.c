// Drivers for the programs of formulas.
#include "tests/backends/cases.h"
#include "tests/support/check.h"
#include "tests/support/random_formula.h"

#include "base/memory.h"

#include <stdlib.h>

static void *operand_array(Trial *trial, const ProgramSlot *slot, int64_t count)
{
    Element element = slot->type == SLOT_ACTIVATION ? ACTIVATIONS : FLOATS;
    return input(trial, "operand", element, count, between(trial, count, -1, 1));
}

// Sums over rows start far from 0, as a sum that cancels has no relative accuracy.
static void *stored_array(Trial *trial, const ProgramSlot *slot, int64_t count, int64_t elements)
{
    if (!slot->per_row)
        return updated(trial, "sums", FLOATS, count, filled(count, sqrtf((float)elements / (float)count)),
                       ROUNDED_ONCE);
    return output(trial, "rows", slot->type == SLOT_ACTIVATION ? ACTIVATIONS : FLOATS, count, ROUNDED_ONCE);
}

// The terms in front keep each result and gradient of a tensor away from 0.
static void drive_text(Trial *trial, const Case *shape, const char *text, bool backward)
{
    Error err;
    Program *program = NULL;
    char *whole = xformat("x + y + n + (%s)", text);
    assert_ok(random_formula_program(&program, whole, shape->width, true, backward, &err));
    uint32_t seeds[64];
    for (int row = 0; row < shape->rows; row++)
        seeds[row] = (uint32_t)random_next(&trial->random);
    FormulaArgs a = {program, shape->tokens, shape->tokens / shape->rows,
                     .seeds = input_bytes(trial, "seeds", seeds, shape->rows * sizeof *seeds)};
    for (int i = 0; i < program->store_count; i++) {
        const ProgramSlot *slot = &program->slots[program->stores[i].slot];
        a.arrays[program->stores[i].slot] =
            stored_array(trial, slot, slot->cols * (slot->per_row ? a.rows : 1), elements(shape));
    }
    for (int i = 0; i < program->slot_count; i++)
        if (!a.arrays[i])
            a.arrays[i] = operand_array(trial, &program->slots[i],
                                        program->slots[i].cols * (program->slots[i].per_row ? a.rows : 1));
    trial->backend->formula(trial->backend, &a);
    free(program);
    free(whole);
}

// `n` is the seed, and `k` the depth.
void drive_random_formula(Trial *trial, const Case *shape)
{
    char *text = random_formula(&(Random){shape->n}, shape->k, true);
    drive_text(trial, shape, text, !shape->no_gradient);
    free(text);
}

// `terms` is the text.
void drive_formula(Trial *trial, const Case *shape)
{
    drive_text(trial, shape, shape->terms, !shape->no_gradient);
}
