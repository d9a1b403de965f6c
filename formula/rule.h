// An optimiser's rule: statements over one matrix, its gradient and its state. A Program sees one row at a time, so the
// rule is cut into passes wherever it looks at the whole matrix. What is the same for all weights, such as
// 1 - beta^step, is worked out on the host in doubles, so a new rate needs no new Program.
#pragma once

#include "formula/parse.h"
#include "formula/program.h"

enum {
    RULE_MAX_STATES = 12,
    RULE_MAX_ARRAYS = 160,
    RULE_MAX_STAGES = 12,
    RULE_MAX_ORTHOGONAL = 3,
    RULE_MAX_PRODUCTS = 24, // calls of matmul() and qr()
    RULE_MAX_BUFFERS = 3 * RULE_MAX_PRODUCTS,
    RULE_MAX_SIDE = 4096, // of a square
};

// What has a value of its own. The first four are the unions of "differs by row" and "differs by column".
typedef enum {
    SPAN_TENSOR,
    SPAN_ROW,
    SPAN_COLUMN,
    SPAN_WEIGHT,
    // Only states are declared with these three, and span_of_shape gives what they stand for.
    SPAN_LINE,
    SPAN_ROWS_BY_ROWS,
    SPAN_COLS_BY_COLS,
    SPAN_LEFT = SPAN_WEIGHT | 8,   // [rows, rows]
    SPAN_RIGHT = SPAN_WEIGHT | 16, // [cols, cols]
} RuleSpan;
// A line is a row if rows >= cols, else a column.
RuleSpan span_of_shape(RuleSpan span, int rows, int cols);
bool span_is_square(RuleSpan span);
int span_rows(RuleSpan span, int rows, int cols);
int span_cols(RuleSpan span, int rows, int cols);
int64_t span_size(RuleSpan span, int rows, int cols);

typedef struct {
    const char *name;
    RuleSpan span;
} RuleState;

enum { RULE_FUNCTION_COUNT = 7 };
extern const DialectFunction rule_functions[RULE_FUNCTION_COUNT + 1]; // what only a rule can call

// The numbers that a rule is given at each step. Its own operands follow these.
enum { RULE_LR, RULE_STEP, RULE_ROWS, RULE_COLS, RULE_FIRST_OPERAND };

typedef struct {
    const char *preamble; // statements of ours that come first, or NULL
    const char *text;     // or NULL
    const char *const *operands;
    const RuleState *states;
    int operand_count, state_count;
    int rows, cols;
    bool has_working;     // the weights have a copy in the activations' type
    bool is_narrow;       // or they, and the states that each weight has, are kept in that type alone
    bool leaves_gradient; // as it is
} RuleText;

typedef enum {
    ARRAY_WEIGHT,
    ARRAY_WORKING,
    ARRAY_GRADIENT,
    ARRAY_SCALE,      // of the gradient
    ARRAY_STATE,      // number `index`
    ARRAY_NUMBER,     // rule_numbers' result `index`
    ARRAY_SUM,        // from `index` among the sums, which start as zero
    ARRAY_NORMALISED, // Newton-Schulz's input `index`, in the activations' type
    ARRAY_ORTHOGONAL, // and its result
    ARRAY_FACTOR,     // buffer `index`: an argument of matmul(), in the activations' type
    ARRAY_PRODUCT,    // buffer `index`, in fp32
} RuleArrayKind;

typedef struct {
    RuleArrayKind kind;
    int index;
    RuleSpan span;
} RuleArray;

typedef struct {
    Program *program;
    bool one_row;                       // it touches nothing that differs by row
    RuleSpan square;                    // what it runs over in place of the matrix, or 0
    RuleArray slots[PROGRAM_MAX_SLOTS]; // Newton-Schulz follows for each ARRAY_NORMALISED
} RulePass;

// A call of matmul() or qr(), on buffers. The second works in place on `result`, with `b` as its scratch.
typedef struct {
    bool is_qr, a_transposed, b_transposed;
    int a, b, result;
    int when; // the number that must not be 0 for qr() to run, or -1
    int passes_before;
} RuleProduct;

// After its passes the gradient is zero, unless the text leaves it.
typedef struct {
    RulePass passes[4 * RULE_MAX_STAGES];
    int pass_count, orthogonal_count, sum_floats;
    FormulaGraph *graph;          // as parsed
    int numbers[RULE_MAX_ARRAYS]; // its nodes that the host works out
    int number_count;
    RuleProduct products[RULE_MAX_PRODUCTS];
    RuleArray buffers[RULE_MAX_BUFFERS];
    int product_count, buffer_count;
} Rule;

// On success the caller releases *out with rule_free.
int rule_compile(Rule **out, const RuleText *text, Error *err);
void rule_free(Rule *rule);
// Fills numbers[number_count], from given[RULE_FIRST_OPERAND + operand_count].
void rule_numbers(float *numbers, const Rule *rule, const double *given);
