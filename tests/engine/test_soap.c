// Rules with matmul() and qr(), against SOAP's equations written again in doubles; and refusals.
// Where a matrix is nearly singular its Q hangs on the rounding. So each step starts from the engine's own states, and
// a new basis is held to what defines it: Q^T Q = I, and Q^T A is upper triangular with no negative diagonal.
#include "base/memory.h"
#include "base/random.h"
#include "plan/group.h"
#include "tests/engine/subject.h"

#include <stdlib.h>
#include <string.h>

enum { MOST = 72, STEPS = 4 };
enum { M, V, L, U, R, Q, W, KEPT }; // the states in the plan's order, and the weight

typedef struct {
    int rows, cols;
    double at[MOST][MOST];
} Dense;
#define EACH(x, i, j)                  \
    for (int i = 0; i < (x).rows; i++) \
        for (int j = 0; j < (x).cols; j++)

static Dense turned(const Dense *x)
{
    Dense y = {.rows = x->cols, x->rows};
    EACH(y, i, j) y.at[i][j] = x->at[j][i];
    return y;
}

static Dense product(const Dense *a, const Dense *b)
{
    Dense c = {.rows = a->rows, b->cols};
    EACH(c, i, j) for (int k = 0; k < a->cols; k++) c.at[i][j] += a->at[i][k] * b->at[k][j];
    return c;
}

static Dense between(const Dense *left, const Dense *x, const Dense *right)
{
    Dense half = product(left, x);
    return product(&half, right);
}

static void assert_near(const Dense *got, const Dense *want, double bound, const char *what)
{
    double wrong = 0, size = 0;
    EACH(*want, i, j) wrong = hypot(wrong, got->at[i][j] - want->at[i][j]), size = hypot(size, want->at[i][j]);
    if (!(wrong <= bound * size))
        fail_test("%s of [%d, %d] is off by %g of %g", what, want->rows, want->cols, wrong, size);
}

static void assert_identity(const Dense *x, double bound)
{
    Dense identity = {.rows = x->rows, x->cols};
    EACH(identity, i, j) identity.at[i][j] = i == j;
    assert_near(x, &identity, bound, "the identity");
}

static void assert_power_step(const Dense *basis, const Dense *moment, const Dense *old, double bound)
{
    Dense back = turned(basis), gram = product(&back, basis), r = between(&back, moment, old), upper = r;
    assert_identity(&gram, 1e-5);
    EACH(r, i, j) upper.at[i][j] = i > j ? 0 : i == j ? fabs(r.at[i][j]) : r.at[i][j];
    assert_near(&r, &upper, bound, "the triangle");
}

static void check_step(Dense *s, const Dense *after, const Dense *g, int step, double bound)
{
    Dense ut = turned(&s[U]), qt = turned(&s[Q]), gt = turned(g), left = product(g, &gt), right = product(&gt, g);
    EACH(*g, i, j) s[M].at[i][j] = 0.9 * s[M].at[i][j] + 0.1 * g->at[i][j];
    Dense rotated = between(&ut, g, &s[Q]), n = between(&ut, &s[M], &s[Q]);
    EACH(*g, i, j) s[V].at[i][j] = 0.8 * s[V].at[i][j] + 0.2 * rotated.at[i][j] * rotated.at[i][j];
    EACH(*g, i, j) n.at[i][j] /= sqrt(s[V].at[i][j]) + 0.1;
    Dense change = between(&s[U], &n, &qt);
    double brake = 1;
    EACH(left, i, j) brake += s[L].at[i][j] * s[L].at[i][j] / (g->rows * g->cols * g->cols);
    EACH(*g, i, j) change.at[i][j] *= 0.1 / brake, s[W].at[i][j] -= after[W].at[i][j];
    assert_near(&s[W], &change, bound, "the change");
    EACH(left, i, j) s[L].at[i][j] = 0.7 * s[L].at[i][j] + 0.3 * left.at[i][j];
    EACH(right, i, j) s[R].at[i][j] = 0.7 * s[R].at[i][j] + 0.3 * right.at[i][j];
    assert_near(&after[M], &s[M], bound, "m");
    assert_near(&after[V], &s[V], bound, "v");
    assert_near(&after[L], &s[L], bound, "l");
    assert_near(&after[R], &s[R], bound, "r");
    assert_power_step(&after[U], &s[L], &s[U], bound);
    if (step % 2)
        assert_near(&after[Q], &s[Q], 0, "the resting basis");
    else
        assert_power_step(&after[Q], &s[R], &s[Q], bound);
}

static const struct {
    const char *name;
    int block, blocks;
} parts[] = {{"tall.weight", 0, 1},   {"wide.weight", 0, 1}, {"square.weight", 0, 1}, {"square2.weight", 0, 1},
             {"padded.weight", 0, 1}, {"row.weight", 0, 1},  {"blocks.weight", 0, 2}, {"blocks.weight", 1, 2}};
enum { COUNT = COUNT_OF(parts) };

static Dense read_part(const Subject *subject, int part, TensorKind kind)
{
    int id = plan_find_param(subject->plan, parts[part].name), state = (int)kind - TENSOR_STATE;
    int rows = subject->plan->params[id].rows / parts[part].blocks, cols = subject->plan->params[id].cols;
    Dense x = {.rows = state == R || state == Q ? cols : rows, state == L || state == U ? rows : cols};
    assert_int_equal(engine_tensor_size(subject->engine, id, kind), parts[part].blocks * x.rows * x.cols);
    float *values = subject_read(subject, id, kind);
    EACH(x, i, j) x.at[i][j] = values[(parts[part].block * x.rows + i) * x.cols + j];
    free(values);
    return x;
}

static void read_kept(Dense *kept, const Subject *subject, int part)
{
    for (int i = 0; i < KEPT; i++)
        kept[i] = read_part(subject, part, i == W ? TENSOR_WEIGHT : TENSOR_STATE + i);
}

static void draw_gradient(const Subject *subject, int part, Random *random)
{
    int id = plan_find_param(subject->plan, parts[part].name);
    float values[MOST * MOST];
    for (int i = 0; i < size_of(subject->plan, id); i++)
        values[i] = (float)random_normal(random);
    subject_write(subject, id, TENSOR_GRADIENT, values);
}

static void check_equations(Backend *backend, double bound)
{
    Plan *plan = zoo_plan("soap", SEQ);
    Subject subject = subject_open(plan, backend, false);
    Dense(*before)[KEPT + 1] = xcalloc(COUNT, sizeof *before), *after = xcalloc(KEPT, sizeof *after);
    Random random = {1};
    for (int step = 1; step <= STEPS; step++) {
        subject_train(&subject);
        for (int i = 0; i < COUNT; i++)
            draw_gradient(&subject, i, &random);
        for (int i = 0; i < COUNT; i++) {
            read_kept(before[i], &subject, i);
            before[i][KEPT] = read_part(&subject, i, TENSOR_GRADIENT);
        }
        for (int i = 0; step == 1 && i < COUNT; i++) {
            assert_identity(&before[i][U], 0);
            assert_identity(&before[i][Q], 0);
        }
        subject_update(&subject, step - 1);
        for (int i = 0; i < COUNT; i++) {
            read_kept(after, &subject, i);
            check_step(before[i], after, &before[i][KEPT], step, bound);
        }
    }
    free(before);
    free(after);
    subject_close(&subject);
    plan_free(plan);
}

TEST(soap_follows_its_equations)
{
    check_equations(cpu_backend(), 1e-4);
}

// The arguments of a product are rounded to bf16 there.
TEST(soap_follows_its_equations_on_a_card)
{
    Backend *card = NULL;
    if (backend_open(&card, BACKEND_CUDA, (BackendOptions){0}, &(Error){0}) < 0)
        skip();
    check_equations(card, 2e-2);
    card->close(card);
}

#define FIVE_MORE "g = matmul(l, g) + matmul(g, r) + matmul(2 * l, g) + matmul(3 * l, g) + matmul(4 * l, g);"
static const struct {
    const char *statement, *words;
    int rows;
} faults[] = {
    {"w -= matmul(g, g)", "matmul() is given [rows, cols] and [rows, cols]: the inner sides", 8},
    {"w -= matmul(transpose(g), l)", "no value may be [cols, rows]", 8},
    {"w -= matmul(l, mean(g))", "is given [rows, rows] and [rows, 1]: it takes whole matrices", 8},
    {"w -= l * g", "meets [rows, ", 8},
    {"l += r", "[rows, rows] meets [cols, cols] value by value", 8},
    {"l = matmul(transpose(g), g)", "l is [rows, rows], and is given [cols, cols]", 8},
    {"l = mean(g)", "l is [rows, rows], and is given [rows, 1]", 8},
    {"w = r", "w is [rows, cols], and is given [cols, cols]", 8},
    {"l = matmul(g, 2 * transpose(g))", "transpose() can only be a whole argument of matmul()", 8},
    {"w -= qr(g)", "qr() is given [rows, cols]", 8},
    {"l = norm(l)", "a square has only total() and qr()", 8},
    {"r = orthogonalise(r)", "a square has only total() and qr()", 8},
    {"l += 1", "a square of 4104 rows; the most is 4096. Use .block_rows", 4104},
    {FIVE_MORE FIVE_MORE FIVE_MORE FIVE_MORE FIVE_MORE "w -= g", "25 times; the most is 24", 8},
};

TEST(shapes_that_do_not_fit_are_refused_in_words_that_say_what_would)
{
    static const RuleState states[] = {{"l", SPAN_ROWS_BY_ROWS}, {"r", SPAN_COLS_BY_COLS}};
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        char *text = xformat("l = l; r = r; w = w; %s", faults[i].statement);
        Rule *rule = NULL;
        Error err = {"it was accepted"};
        rule_compile(&rule, &(RuleText){.text = text, .states = states, .state_count = 2, faults[i].rows, 8}, &err);
        assert_contains(err.message, faults[i].words);
        free(text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(soap_follows_its_equations),
        cmocka_unit_test(soap_follows_its_equations_on_a_card),
        cmocka_unit_test(shapes_that_do_not_fit_are_refused_in_words_that_say_what_would),
    };
    return cmocka_run_group_tests(tests, zoo_open, zoo_close);
}
