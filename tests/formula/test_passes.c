// Seeded random rules: their passes, which work in place, against the statements evaluated on whole matrices.
#include "base/buffer.h"
#include "base/memory.h"
#include "base/random.h"
#include "formula/interpret.h"
#include "formula/rule.h"
#include "tests/support/check.h"

#include <stdlib.h>
#include <string.h>

enum { SHORT = 3, LONG = 5, SIZE = SHORT * LONG, STATES = 5, W = STATES, G, STEP, NAMES, RULES = 400 };
static const RuleState states[STATES] = {
    {"a", SPAN_WEIGHT}, {"b", SPAN_WEIGHT}, {"r", SPAN_ROW}, {"c", SPAN_COLUMN}, {"t", SPAN_TENSOR}};
static const char *const names[NAMES] = {"a", "b", "r", "c", "t", "w", "g", "step"};

typedef struct {
    double at[SIZE];
} Field;

// A rule in the making, with the value that each name has after the statements so far.
typedef struct {
    Random random;
    int rows, cols;
    Buffer text;
    Field values[NAMES];
} Draw;

static RuleSpan span_of_name(int name)
{
    return name < STATES ? states[name].span : name == STEP ? SPAN_TENSOR : SPAN_WEIGHT;
}

static int element(const Draw *d, RuleSpan span, int i)
{
    return (span & SPAN_ROW ? i / d->cols : 0) * (span & SPAN_COLUMN ? d->cols : 1) +
           (span & SPAN_COLUMN ? i % d->cols : 0);
}

static Field draw_expression(Draw *d, int depth);

// NOLINTBEGIN(misc-no-recursion): bounded by `depth`
static Field draw_mean(Draw *d, RuleSpan span, int depth)
{
    static const char *const calls[] = {"(1 / (rows * cols)) * total(", "mean(", "column_mean(", "("};
    buffer_puts(&d->text, span == span_of_shape(SPAN_LINE, d->rows, d->cols) && depth % 2 ? "line_mean(" : calls[span]);
    Field x = draw_expression(d, depth), sums = {0}, y;
    buffer_putc(&d->text, ')');
    for (int i = 0; i < SIZE; i++)
        sums.at[element(d, span, i)] += x.at[i] * (double)span_size(span, d->rows, d->cols) / SIZE;
    for (int i = 0; i < SIZE; i++)
        y.at[i] = sums.at[element(d, span, i)];
    return y;
}

static Field draw_expression(Draw *d, int depth)
{
    int choice = depth ? (int)random_below(&d->random, 6) : 5;
    if (choice < 2)
        return draw_mean(d, (RuleSpan)random_below(&d->random, 3), depth - 1);
    if (choice == 5) {
        int name = (int)random_below(&d->random, NAMES);
        buffer_puts(&d->text, names[name]);
        return d->values[name];
    }
    buffer_puts(&d->text, "sin(");
    Field x = draw_expression(d, depth - 1);
    buffer_puts(&d->text, " - ");
    Field y = draw_expression(d, depth - 1);
    buffer_putc(&d->text, ')');
    for (int i = 0; i < SIZE; i++)
        x.at[i] = sin(x.at[i] - y.at[i]);
    return x;
}
// NOLINTEND(misc-no-recursion)

static void run_passes(const Rule *rule, const Draw *d, float arrays[NAMES][SIZE], float *working)
{
    float numbers[RULE_MAX_ARRAYS], scale = 0.5F, *sums = xcalloc((size_t)rule->sum_floats + 1, sizeof *sums);
    rule_numbers(numbers, rule, (double[]){0, 2, d->rows, d->cols});
    for (const RulePass *pass = rule->passes; pass < rule->passes + rule->pass_count; pass++) {
        FormulaArgs args = {pass->program, pass->one_row ? 1 : d->rows, .seq = 1};
        for (int slot = 0; slot < pass->program->slot_count; slot++) {
            RuleArray array = pass->slots[slot];
            float *const whole[] = {arrays[W], working, arrays[G], &scale};
            args.arrays[slot] = array.kind == ARRAY_STATE    ? arrays[array.index]
                                : array.kind == ARRAY_NUMBER ? numbers + array.index
                                : array.kind == ARRAY_SUM    ? sums + array.index
                                                             : whole[array.kind];
        }
        program_interpret(&args);
    }
    free(sums);
}

static int check_random_rule(uint64_t seed)
{
    Draw d = {{seed}, seed % 2 ? SHORT : LONG, .cols = seed % 2 ? LONG : SHORT};
    float arrays[NAMES][SIZE], working[SIZE];
    for (int name = 0; name < NAMES; name++) {
        for (int i = 0; i < SIZE; i++)
            arrays[name][i] = name == STEP ? 2 : (float)random_normal(&d.random);
        for (int i = 0; i < SIZE; i++)
            d.values[name].at[i] = arrays[name][element(&d, span_of_name(name), i)] * (name == G ? 0.5 : 1);
    }
    memcpy(working, arrays[W], sizeof working);
    for (int i = 0, first = (int)random_below(&d.random, STEP); i < STEP; i++) {
        int name = (first + i * (int)(1 + seed % 6)) % STEP; // each of the 7 once
        buffer_printf(&d.text, "%s = ", names[name]);
        d.values[name] = draw_mean(&d, span_of_name(name), (int)random_below(&d.random, 3));
        buffer_puts(&d.text, "; ");
    }
    Rule *rule = NULL;
    Error err;
    RuleText text = {.text = d.text.data, .states = states, .state_count = STATES, d.rows, d.cols, true};
    assert_ok(rule_compile(&rule, &text, &err));
    run_passes(rule, &d, arrays, working);
    d.values[G] = (Field){0};
    for (int name = 0; name < STEP; name++)
        for (int i = 0; i < SIZE; i++)
            if (!(fabs(arrays[name][element(&d, span_of_name(name), i)] - d.values[name].at[i]) < 1e-5))
                fail_test("%s is wrong after: %s", names[name], d.text.data);
    assert_memory_equal(working, arrays[W], sizeof working);
    int passes = rule->pass_count;
    rule_free(rule);
    buffer_free(&d.text);
    return passes;
}

TEST(passes_compute_what_the_statements_say)
{
    int passes = 0;
    for (uint64_t seed = 0; seed < RULES; seed++)
        passes += check_random_rule(seed);
    assert_true(passes > 3 * RULES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(passes_compute_what_the_statements_say)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
