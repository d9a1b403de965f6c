// The operations on single values, of which every formula is made. The constant folder, the interpreter and the CUDA
// generator all take their meaning from this table.
#pragma once

#include <math.h>

// X(enumerator, the name that calls it, arguments, its value in C and CUDA from the floats a, b and c)
// A name that starts with '_' can be used only by the rules of differentiation.
// clang-format off
#define FORMULA_OPERATIONS(X)                                            \
    X(ADD,        "_add",          2, a + b)                             \
    X(SUBTRACT,   "_subtract",     2, a - b)                             \
    X(MULTIPLY,   "_multiply",     2, a * b)                             \
    X(DIVIDE,     "_divide",       2, a / b)                             \
    X(CHAIN,      "_chain",        2, a == 0 ? 0.0F : a * b)             \
    X(LESS,       "_less",         2, a < b ? 1.0F : 0.0F)               \
    X(AT_MOST,    "_at_most",      2, a <= b ? 1.0F : 0.0F)              \
    X(EQUAL,      "_equal",        2, a == b ? 1.0F : 0.0F)              \
    X(WHERE,      "where",         3, a != 0 ? b : c)                    \
    X(SMALLER,    "min",           2, a > b ? b : a)                     \
    X(LARGER,     "max",           2, a < b ? b : a)                     \
    X(POWER,      "pow",           2, powf(a, b))                        \
    X(EXP,        "exp",           1, expf(a))                           \
    X(EXPM1,      "expm1",         1, expm1f(a))                         \
    X(LOG,        "log",           1, logf(a))                           \
    X(LOG1P,      "log1p",         1, log1pf(a))                         \
    X(SQRT,       "sqrt",          1, sqrtf(a))                          \
    X(RSQRT,      "rsqrt",         1, 1 / sqrtf(a))                      \
    X(TANH,       "tanh",          1, tanhf(a))                          \
    X(SIGMOID,    "sigmoid",       1, 1 / (1 + expf(-a)))                \
    X(ERF,        "erf",           1, erff(a))                           \
    X(SIN,        "sin",           1, sinf(a))                           \
    X(COS,        "cos",           1, cosf(a))                           \
    X(ABS,        "abs",           1, fabsf(a))                          \
    X(SIGN,       "sign",          1, a > 0 ? 1.0F : a < 0 ? -1.0F : a)  \
    X(FLOOR,      "floor",         1, floorf(a))                         \
    X(STOP,       "stop_gradient", 1, a)
// clang-format on

// Every value is a matrix of [rows, width] floats, where a row is a token or a row of a weight.
typedef enum {
    FORMULA_NONE,
    FORMULA_CONSTANT, // `value`
    FORMULA_LOAD,     // of the slot `index`, `shift` rows earlier; 0 outside the sequence
    FORMULA_CHANNEL,  // the column's number
    FORMULA_POSITION, // the row's place in its sequence, less `shift`
    FORMULA_INSIDE,   // 1 if the row `shift` rows earlier is in the same sequence, else 0
    FORMULA_RANDOM,   // formula_random of the stream `index`, `shift` rows earlier, with one draw for each of `groups`
    FORMULA_SUM,      // of `a` over each of `groups` equal parts of the row, given to every channel of the part
    FORMULA_HIGHEST,  // the same for the largest value
    FORMULA_SHIFT,    // `a` as it was `shift` rows earlier; 0 outside the sequence. Programs have none
    FORMULA_CALL,     // the dialect's own function `index`, which its owner replaces. Programs have none
#define FORMULA_ENUMERATOR(enumerator, name, arguments, value) FORMULA_##enumerator,
    FORMULA_OPERATIONS(FORMULA_ENUMERATOR)
#undef FORMULA_ENUMERATOR
        FORMULA_OP_COUNT,
    FORMULA_FIRST_OPERATION = FORMULA_ADD,
} FormulaOp;
