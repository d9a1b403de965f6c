// Seeded random formulas over one operand of each kind: the tensors x and y, a tensor n with a value for each half of
// the channels, a vector v, a vector h with a value for each quarter, a tiled vector t of 8, and a scalar s.
#pragma once

#include "base/random.h"
#include "formula/program.h"

enum { RANDOM_FORMULA_OPERANDS = 7 };

// Bounded for operands in [-1, 1], and continuous. The width must be a multiple of 32. The caller frees the text.
char *random_formula(Random *random, int depth, bool with_tokens);
ProgramSlot random_formula_slot(int operand, int width);
// Its slots are the operands, the result, and if `backward`, the result's gradient and then each operand's.
int random_formula_program(Program **out, const char *text, int width, bool training, bool backward, Error *err);
