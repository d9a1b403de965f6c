// Formulas by themselves: their values, their gradients against finite differences, their causality and their errors.
#include "base/buffer.h"
#include "base/memory.h"
#include "base/random.h"
#include "formula/derive.h"
#include "formula/interpret.h"
#include "tests/support/check.h"
#include "tests/support/random_formula.h"

#include <stdlib.h>
#include <string.h>

enum { SEQ = 5, ROWS = 2 * SEQ, WIDTH = 32, SIZE = ROWS * WIDTH };

typedef float Arrays[RANDOM_FORMULA_OPERANDS][SIZE];

static int size_of(int operand)
{
    ProgramSlot slot = random_formula_slot(operand, WIDTH);
    return slot.cols * (slot.per_row ? ROWS : 1);
}

static void draw(float *values, Random *random)
{
    for (int i = 0; i < SIZE; i++)
        values[i] = (float)(2 * random_uniform(random) - 1);
}

// Writes y, and with `dy` adds to the gradients.
static int run(float *y, Arrays gradients, const char *text, Arrays operands, float *dy, bool training, Error *err)
{
    Program *program = NULL;
    if (random_formula_program(&program, text, WIDTH, training, dy != NULL, err) < 0)
        return -1;
    FormulaArgs args = {program, ROWS, SEQ, .seeds = (uint32_t[]){1, 2}};
    for (int i = 0; i < RANDOM_FORMULA_OPERANDS; i++) {
        args.arrays[i] = operands[i];
        args.arrays[RANDOM_FORMULA_OPERANDS + 2 + i] = dy ? gradients[i] : NULL;
    }
    args.arrays[RANDOM_FORMULA_OPERANDS] = y;
    args.arrays[RANDOM_FORMULA_OPERANDS + 1] = dy;
    program_interpret(&args);
    free(program);
    return 0;
}

TEST(values_are_what_the_text_says)
{
    // At row 7, which is position 2, and channel 9: x is 7 * 32 + 9, v is 9, h is 1 and t is 1.
    static const struct {
        const char *text;
        float value;
    } cases[] = {
        {"1 + 2 * 3 - 4 / 8 - 1", 5.5F},
        {"-2^2 + 2**-1 + 2^3^2", 508.5F},
        {"x", 233},
        {"prev(x) + prev(x, 0)", 434},
        {"prev(x + 1, 2)", 170},
        {"prev(x + 1, 3)", 0},
        {"prev(prev(v, 1), 2)", 0},
        {"prev(position())", 1},
        {"v + 10 * h + 100 * t", 119},
        {"n", 15 - 1},
        {"sum(v)", 496},
        {"mean(v, 4)", 11.5F},
        {"max(v) + amax(v, 2)", 46},
        {"q = v * 2; q += 1; v = q; v > 18 && !(v == 20) ? v : -1;", 19},
        {"clamp(v, 1, 3) + lerp(2, 4, .25f)", 5.5F},
        {"sum(softmax(x)) + logsumexp(0 * x) - log(width())", 1},
        {"norm(v - v + 3) * rms(2)", 2},
        {"channel()", 9},
        {"mask(0.5) + noise()", 1},
        {"sign(-x) + round(2.6) + (v != 9 || v >= 9)", 3},
        {"softplus(x) + gelu(-x)", 233},
    };
    static Arrays operands;
    float y[SIZE];
    Error err;
    for (int i = 0; i < RANDOM_FORMULA_OPERANDS * SIZE; i++)
        operands[i / SIZE][i % SIZE] = (float)(i % SIZE);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_ok(run(y, NULL, cases[i].text, operands, NULL, false, &err));
        if (!(fabsf(y[7 * WIDTH + 9] - cases[i].value) < 1e-4))
            fail_test("%s is %g", cases[i].text, y[7 * WIDTH + 9]);
    }
}

static double objective(const char *text, Arrays operands, int operand, const float *direction, double step,
                        const float *dy)
{
    static Arrays moved;
    float y[SIZE];
    Error err;
    memcpy(moved, operands, sizeof moved);
    for (int i = 0; i < SIZE; i++)
        moved[operand][i] += (float)step * direction[i];
    assert_ok(run(y, NULL, text, moved, NULL, true, &err));
    double sum = 0;
    for (int i = 0; i < SIZE; i++)
        sum += (double)y[i] * dy[i];
    return sum;
}

// A step that crosses a kink gives another slope, so one of several steps and directions must agree. A wrong rule
// agrees at none.
static bool agrees(const char *text, Arrays operands, int operand, const float *gradient, const float *dy,
                   Random *random)
{
    for (int try = 0; try < 20; try++) {
        float direction[SIZE];
        draw(direction, random);
        double step = 0.02 / (1 << try / 2), wanted = 0, scale = 0;
        for (int i = 0; i < size_of(operand); i++) {
            wanted += (double)gradient[i] * direction[i];
            scale += fabs((double)gradient[i] * direction[i]) / sqrt(size_of(operand));
        }
        double got = (objective(text, operands, operand, direction, step, dy) -
                      objective(text, operands, operand, direction, -step, dy)) /
                     (2 * step);
        if (fabs(got - wanted) <= 0.005 * scale + 0.002)
            return true;
    }
    return false;
}

TEST(gradients_of_random_formulas_agree_with_finite_differences)
{
    for (uint64_t seed = 0; seed < 300; seed++) {
        Random random = {seed};
        char *text = random_formula(&random, 3, true);
        static Arrays operands, gradients;
        float y[SIZE], dy[SIZE];
        Error err;
        memset(gradients, 0, sizeof gradients);
        for (int i = 0; i < RANDOM_FORMULA_OPERANDS; i++)
            draw(operands[i], &random);
        draw(dy, &random);
        assert_ok(run(y, gradients, text, operands, dy, true, &err));
        for (int i = 0; i < RANDOM_FORMULA_OPERANDS; i++)
            if (!agrees(text, operands, i, gradients[i], dy, &random))
                fail_test("seed %d, operand %d of %s", (int)seed, i, text);
        free(text);
    }
}

TEST(no_random_formula_reads_a_later_token_or_another_sequence)
{
    for (uint64_t seed = 0; seed < 300; seed++) {
        Random random = {seed};
        char *text = random_formula(&random, 4, true);
        static Arrays operands;
        float before[SIZE], after[SIZE];
        Error err;
        for (int i = 0; i < RANDOM_FORMULA_OPERANDS; i++)
            draw(operands[i], &random);
        assert_ok(run(before, NULL, text, operands, NULL, true, &err));
        int kept = 1 + (int)random_below(&random, SEQ - 1);
        for (int i = 0; i < RANDOM_FORMULA_OPERANDS; i++) {
            ProgramSlot slot = random_formula_slot(i, WIDTH);
            for (int at = 0; slot.per_row && at < size_of(i); at++)
                operands[i][at] += at / slot.cols < SEQ || at / slot.cols >= SEQ + kept ? 1 : 0;
        }
        assert_ok(run(after, NULL, text, operands, NULL, true, &err));
        assert_memory_equal(&before[SIZE / 2], &after[SIZE / 2], (size_t)kept * WIDTH * sizeof(float));
        free(text);
    }
}

TEST(a_branch_not_taken_and_a_stopped_gradient_give_nothing)
{
    static Arrays operands, gradients;
    float y[SIZE], dy[SIZE];
    Error err;
    for (int i = 0; i < SIZE; i++)
        operands[0][i] = dy[i] = 1000;
    assert_ok(run(y, gradients, "x > 0 ? 2 * x + stop_gradient(x) : s * exp(x) + log(-x)", operands, dy, true, &err));
    assert_true(y[0] == 3000 && gradients[0][0] == 2000 && gradients[RANDOM_FORMULA_OPERANDS - 1][0] == 0);
}

TEST(masks_and_noise_have_their_moments)
{
    static Arrays operands;
    float y[SIZE];
    Error err;
    assert_ok(run(y, NULL, "mask(0.25)", operands, NULL, true, &err));
    int zeros = 0;
    for (int i = 0; i < SIZE; i++) {
        zeros += y[i] == 0;
        assert_true(y[i] == 0 || y[i] == 1 / 0.75F);
    }
    assert_in_range(zeros, 55, 105);
    assert_memory_not_equal(y, y + SIZE / 2, sizeof y / 2);
    assert_ok(run(y, NULL, "(noise(2) - noise(2))^2", operands, NULL, true, &err));
    double sum = 0;
    for (int i = 0; i < SIZE; i++)
        sum += y[i];
    assert_true(y[0] == y[15] && y[0] != y[16] && sum / SIZE > 0.7 && sum / SIZE < 4);
}

TEST(errors_name_the_place_and_the_cause)
{
    static const char *const cases[][2] = {
        {"x + gain",
         "column 5, at \"gain\": gain is not an operand; pass it after the text. The names here are: x, y,"},
        {"prev(x, -1)",
         "argument 2 of prev() is -1; use a whole number from 0 to 65536, since a model cannot look ahead"},
        {"prev(x, s)", "must be a constant whole number"},
        {"mean(x, 3)", "mean() cannot make 3 groups of 32 channels"},
        {"mish(x)", "there is no function mish() here; there are: where min"},
        {"_chain(x, y)", "there is no function"},
        {"exp(x, y)", "exp() takes 1 argument, not 2"},
        {"(x", "at its end: ')' is missing"},
        {"x y", "should end here"},
        {"x[1]", "column 2"},
        {" ", "empty"},
        {"1e99", "not a number that a float can hold"},
        {"x *", "must come here"},
        {"x\x1b[2J", "column 2"},
    };
    Program *program = NULL;
    Error err;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_fails(random_formula_program(&program, cases[i][0], WIDTH, true, true, &err), cases[i][1]);
        assert_null(strchr(err.message, '\x1b'));
    }
}

TEST(sizes_past_the_limits_are_refused)
{
    static const struct {
        const char *start, *piece, *end;
        int times;
        const char *words;
    } cases[] = {
        {"", "(", "x", 100, "nests at most 48 deep"},
        {"", "-", "x", 200, "nests at most"},
        {"x", "+x", "", 3000, "at most 4096 bytes"},
        {"", "x=gelu(x);", "", 409, "at most 2048 operations"},
        {"", "x=x*prev(x);", "", 60, "more than 1024 operations"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Buffer text = {0};
        buffer_puts(&text, cases[i].start);
        for (int n = 0; n < cases[i].times; n++)
            buffer_puts(&text, cases[i].piece);
        buffer_puts(&text, cases[i].end);
        Error err;
        assert_fails(random_formula_program(&(Program *){0}, text.data, WIDTH, true, true, &err), cases[i].words);
        buffer_free(&text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_are_what_the_text_says),
        cmocka_unit_test(gradients_of_random_formulas_agree_with_finite_differences),
        cmocka_unit_test(no_random_formula_reads_a_later_token_or_another_sequence),
        cmocka_unit_test(a_branch_not_taken_and_a_stopped_gradient_give_nothing),
        cmocka_unit_test(masks_and_noise_have_their_moments),
        cmocka_unit_test(errors_name_the_place_and_the_cause),
        cmocka_unit_test(sizes_past_the_limits_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
