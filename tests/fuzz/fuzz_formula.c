// A formula is written by an LLM. One that is accepted must run, and no row may see a later one or another sequence.
#include "tests/fuzz/fuzz.h"

#include "base/memory.h"
#include "formula/interpret.h"
#include "tests/support/random_formula.h"

#include <stdlib.h>
#include <string.h>

enum { WIDTH = 32, SEQ = 3, ROWS = 2 * SEQ, RESULT = RANDOM_FORMULA_OPERANDS };

// Every operand's rows from `changed` to the end of its sequence get other values.
static void run(float arrays[][ROWS * WIDTH], const Program *program, int changed)
{
    FormulaArgs args = {program, ROWS, SEQ, .seeds = (const uint32_t[]){1, 2}};
    for (int slot = 0; slot < program->slot_count; slot++) {
        int cols = program->slots[slot].cols;
        for (int i = 0; i < ROWS * WIDTH; i++)
            arrays[slot][i] = sinf((float)(i + 7 * slot)) +
                              (float)(program->slots[slot].per_row && i / cols >= changed && i / cols < SEQ);
        args.arrays[slot] = arrays[slot];
    }
    program_interpret(&args);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static float before[PROGRAM_MAX_SLOTS][ROWS * WIDTH], after[PROGRAM_MAX_SLOTS][ROWS * WIDTH];
    char *text = xformat("%.*s", (int)size, (const char *)data);
    for (int pass = 0; pass < 3; pass++) {
        Program *program = NULL;
        Error err = {0};
        if (random_formula_program(&program, text, WIDTH, pass > 0, pass == 2, &err) < 0) {
            assert(*err.message);
            break;
        }
        run(before, program, SEQ);
        run(after, program, SEQ - 1);
        for (int row = 0; row < ROWS; row++)
            assert(row == SEQ - 1 || !memcmp((char *)&before[RESULT][row * WIDTH], (char *)&after[RESULT][row * WIDTH],
                                             sizeof(float) * WIDTH));
        free(program);
    }
    free(text);
    return 0;
}
