// Optimisers' rules against their equations, written again in doubles; the passes that they take; and refusals.
#include "base/json.h"
#include "base/memory.h"
#include "plan/group.h"
#include "tests/engine/subject.h"

#include <stdlib.h>
#include <string.h>

enum { MOST = 300 * 32, STEPS = 6 };

// One matrix, with room for any rule's state.
typedef struct {
    int rows, cols, step; // the last from 1, among its own
    double falling;       // the schedule's value
    double w[MOST], g[MOST], a[MOST], b[MOST], t;
} Stepped;
#define EACH(s, r, c, i)                       \
    for (int i = 0, r = 0; r < (s)->rows; r++) \
        for (int c = 0; c < (s)->cols; c++, i++)

// X = a X + (b A + c A A) X with A = X X^T, which is the same for a tall X as working on its transpose.
static void newton_schulz(const Stepped *s, double *x, const double *abc)
{
    static double gram[MOST], once[MOST], twice[MOST];
    int n = s->rows;
    for (int i = 0; i < n * n; i++) {
        gram[i] = 0;
        for (int k = 0; k < s->cols; k++)
            gram[i] += x[i / n * s->cols + k] * x[i % n * s->cols + k];
    }
    for (int power = 0; power < 2; power++) {
        double *from = power ? once : x, *to = power ? twice : once;
        EACH(s, r, c, i)
        {
            to[i] = 0;
            for (int k = 0; k < n; k++)
                to[i] += gram[r * n + k] * from[k * s->cols + c];
        }
    }
    EACH(s, r, c, i) x[i] = abc[0] * x[i] + abc[1] * once[i] + abc[2] * twice[i];
}

static double frobenius(const Stepped *s, const double *x)
{
    double sum = 0;
    EACH(s, r, c, i) sum += x[i] * x[i];
    return sqrt(sum);
}

static void muon(Stepped *s)
{
    static const double coefficients[][3] = {{3.4, -4.7, 2}, {3.1, -4.1, 1.9}, {1.875, -1.25, 0.375}};
    static double x[MOST], y[MOST];
    bool tall = s->rows >= s->cols;
    double mu = s->falling;
    EACH(s, r, c, i) s->a[i] = mu * s->a[i] + (1 - mu) * s->g[i];
    EACH(s, r, c, i) x[i] = (1 - mu) * s->g[i] + mu * s->a[i];
    double size = frobenius(s, x);
    EACH(s, r, c, i) x[i] /= 1.02 * size + 1e-6;
    for (int i = 0; i < 3; i++)
        newton_schulz(s, x, coefficients[i]);
    for (int line = 0; line < (tall ? s->rows : s->cols); line++)
        s->b[line] *= 0.9;
    EACH(s, r, c, i) s->b[tall ? r : c] += 0.1 * x[i] * x[i] / (tall ? s->cols : s->rows);
    EACH(s, r, c, i) y[i] = x[i] / sqrt(fmax(s->b[tall ? r : c], 1e-10));
    double restore = frobenius(s, x) / fmax(frobenius(s, y), 1e-10),
           lr = 0.02 * sqrt(tall ? 1.0 * s->rows / s->cols : 1);
    EACH(s, r, c, i) s->w[i] -= lr * (y[i] * restore + (y[i] * s->w[i] >= 0 ? 0.5 * s->w[i] : 0));
}

static void adamw(Stepped *s)
{
    EACH(s, r, c, i)
    {
        s->a[i] += (1 - s->falling) * (s->g[i] - s->a[i]);
        s->b[i] += 0.1 * (s->g[i] * s->g[i] - s->b[i]);
        double mean = s->a[i] / (1 - pow(s->falling, s->step)), variance = s->b[i] / (1 - pow(0.9, s->step));
        s->w[i] -= 0.01 * (0.5 * s->w[i] + mean / (sqrt(variance) + 1e-3));
    }
}

static void factored(Stepped *s)
{
    static double u[MOST];
    double mean = 0;
    EACH(s, r, c, i) s->a[r] += s->g[i] * s->g[i] / s->cols, s->b[c] += s->g[i] * s->g[i] / s->rows;
    for (int c = 0; c < s->cols; c++)
        mean += s->b[c] / s->cols;
    EACH(s, r, c, i) u[i] = s->g[i] / sqrt(s->a[r] * s->b[c] / mean + 1e-9);
    EACH(s, r, c, i) s->w[i] -= 0.01 * s->falling * u[i] / (s->t + 1);
    s->t = frobenius(s, u) / sqrt(s->rows * s->cols);
}

static void lagged(Stepped *s)
{
    static double d[MOST];
    EACH(s, r, c, i) d[i] = s->g[i] - s->a[i];
    double size = frobenius(s, d) + 1e-3;
    EACH(s, r, c, i)
    {
        double w = s->w[i];
        s->w[i] -= 0.01 * d[i] / size + (s->step > 1 ? 0.1 * (w - s->b[i]) : 0);
        s->a[i] = s->g[i];
        s->b[i] = w;
    }
}

static void counted(Stepped *s)
{
    EACH(s, r, c, i) s->a[r] += c == 0 && s->g[i] != 0;
    EACH(s, r, c, i) s->w[i] -= s->a[r] > 0 ? 0.5 * s->g[i] / s->a[r] : 0;
}

static const struct {
    const char *name;
    void (*step)(Stepped *s);
    int every, blocks;
} statements[] = {
    {"tall.weight", muon, 1, 1},     {"wide.weight", muon, 1, 1},   {"square.weight", muon, 1, 1},
    {"square2.weight", muon, 1, 1},  {"padded.weight", muon, 1, 1}, {"blocks.weight", muon, 2, 3},
    {"blocks2.weight", muon, 2, 2},  {"slow.weight", adamw, 3, 1},  {"factored.weight", factored, 1, 1},
    {"lagged.weight", lagged, 1, 1}, {"counted", counted, 1, 1},    {"seldom", counted, 2, 1},
};
enum { COUNT = COUNT_OF(statements), MOST_BLOCKS = 3 };

// Takes the engine's own gradient and weights, and leaves in `blocks` what the update should make of them.
static float *predict(Stepped *blocks, const Subject *subject, int which, int step)
{
    int id = plan_find_param(subject->plan, statements[which].name), every = statements[which].every;
    const PlanParam *param = &subject->plan->params[id];
    float *before = subject_read(subject, id, TENSOR_WEIGHT), *gradient = subject_read(subject, id, TENSOR_GRADIENT);
    for (int block = 0; block < statements[which].blocks; block++) {
        Stepped *s = &blocks[block];
        s->rows = param->rows / statements[which].blocks;
        s->cols = param->cols;
        s->falling = 0.9 - 0.05 * step;
        int first = block * s->rows * s->cols;
        EACH(s, r, c, i) s->w[i] = before[first + i], s->g[i] += (double)gradient[first + i] / every;
        if ((step + 1) % every)
            continue;
        s->step++;
        statements[which].step(s);
        memset(s->g, 0, sizeof s->g);
    }
    free(gradient);
    return before;
}

// |got - want| / |want| of the change, which must be exactly none between a cadence's steps.
static double change_error(const Stepped *blocks, const Subject *subject, int which, const float *before)
{
    int id = plan_find_param(subject->plan, statements[which].name), each = blocks->rows * blocks->cols;
    float *after = subject_read(subject, id, TENSOR_WEIGHT), *gradient = subject_read(subject, id, TENSOR_GRADIENT);
    double wrong = 0, size = 0;
    for (int i = 0; i < size_of(subject->plan, id); i++) {
        wrong = hypot(wrong, after[i] - blocks[i / each].w[i % each]);
        size = hypot(size, before[i] - blocks[i / each].w[i % each]);
        assert_true(gradient[i] == 0);
    }
    free(after);
    free(gradient);
    return wrong == 0 ? 0 : wrong / size;
}

static void check_equations(Backend *backend, double orthogonal_bound)
{
    Plan *plan = zoo_plan("rules", SEQ);
    Subject subject = subject_open(plan, backend, false);
    Stepped(*stepped)[MOST_BLOCKS] = xcalloc(COUNT, sizeof *stepped);
    double worst[COUNT] = {0};
    for (int step = 0; step < STEPS; step++) {
        for (int micro_batch = 0; micro_batch <= step % 2; micro_batch++) {
            subject_draw_tokens(&subject, 2 * step + micro_batch);
            subject_train(&subject);
        }
        float *before[COUNT];
        for (int i = 0; i < COUNT; i++)
            before[i] = predict(stepped[i], &subject, i, step);
        subject_update(&subject, step);
        for (int i = 0; i < COUNT; i++) {
            double error = change_error(stepped[i], &subject, i, before[i]);
            worst[i] = error <= worst[i] || isnan(worst[i]) ? worst[i] : error;
            free(before[i]);
        }
    }
    for (int i = 0; i < COUNT; i++)
        print_message("%s: %.1e\n", statements[i].name, worst[i]);
    for (int i = 0; i < COUNT; i++)
        assert_true(worst[i] <= (statements[i].step == muon ? orthogonal_bound : 1e-4));
    free(stepped);
    subject_close(&subject);
    plan_free(plan);
}

TEST(rules_follow_their_equations)
{
    check_equations(cpu_backend(), 1e-4);
}

// Newton-Schulz is in bf16 there.
TEST(rules_follow_their_equations_on_a_card)
{
    Backend *card = NULL;
    if (backend_open(&card, BACKEND_CUDA, (BackendOptions){0}, &(Error){0}) < 0)
        skip();
    check_equations(card, 0.1);
    card->close(card);
}

// The bytes for each weight that a rule's passes move on a card, Newton-Schulz aside.
static int bytes_moved(const Plan *plan, const char *name, int passes)
{
    const PlanParam *param = &plan->params[plan_find_param(plan, name)];
    Rule *rule = NULL;
    Error err;
    assert_ok(group_compile(&rule, &plan->groups[param->group], param, GROUP_STEP, true, &err));
    assert_int_equal(rule->pass_count, passes);
    int bytes = 0;
    for (const RulePass *pass = rule->passes; pass < rule->passes + passes; pass++)
        for (int i = 0; i < pass->program->slot_count; i++)
            bytes += pass->slots[i].span != SPAN_WEIGHT ? 0 : pass->program->slots[i].type == SLOT_FP32 ? 4 : 2;
    rule_free(rule);
    return bytes;
}

TEST(adamw_and_muon_move_no_more_than_they_must)
{
    Plan *plan = zoo_plan("rules", SEQ);
    assert_int_equal(bytes_moved(plan, "head", 1), 34);
    assert_int_equal(bytes_moved(plan, "tall.weight", 4), 12 + 14 + 2 + 12);
    assert_int_equal(bytes_moved(plan, "wide.weight", 5), 12 + 14 + 2 + 12);
    plan_free(plan);
}

// clang-format off
#define RULE(text) "rule", "{\"text\": \"" text "\", \"line\": 7}"
static const struct {
    const char *group, *member, *value, *words;
} faults[] = {
    {"lagged", RULE("last = g; before = g"), "lagged.weight: group lagged: the formula at train/model.c:7: it never assigns to w"},
    {"lagged", RULE("last = g; w -= g"), "it never assigns to its state before"},
    {"lagged", RULE("m = 0.9 * m + g; w -= m"), "A state is declared as in .per_weight"},
    {"lagged", RULE("w -= prev(g)"), "there is no function prev() here"},
    {"lagged", RULE("last = g; before = g; w -= orthogonalise(g)"), "needs .steps and .coefficients"},
    {"lagged", RULE("last = g; before = g; w = total(total(total(total(total(total(total(total(total(total(total(total(g))))))))))))"), "the most is 11"},
    {"lagged", "rule", "{\"text\": \"w -= g\", \"operands\": [{\"name\": \"p\", \"param\": 1}]}", "its operand p must be one number or schedule"},
    {"lagged", "rule", "{\"text\": \"last = g; before = g; w -= g\", \"operands\": [{\"name\": \"k\"}]}", "its operand k is never used"},
    {"lagged", "states", "[{\"name\": \"latest\"}]", "checkpoints use the name latest"},
    {"lagged", "states", "[{\"name\": \"g\"}]", "two operands are named g"},
    {"factored", RULE("r = g; c = 0; t = 0; w -= g"), "r has one value for each row, and is given one for each weight"},
    {"factored", RULE("r = 0; c = mean(g); t = 0; w -= g"), "c has one value for each column, and is given one for each row"},
    {"counted", RULE("uses += 1; w -= g / total(uses)"), "counted: an n-gram table needs"},
    {"blocks", "block_rows", "32", "blocks.weight: its group's block_rows is 32; it must divide the 48 rows"},
    {"slow", "every", "65", "every is 65; use a whole number from 0 to 64"},
};
// clang-format on

TEST(a_bad_rule_is_refused_in_words_that_say_what_would_work)
{
    Plan *good = zoo_plan("rules", SEQ);
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        cJSON *json = cJSON_Parse(good->text), *group = json_get(json, "groups")->child;
        while (strcmp(json_string(group, "name", ""), faults[i].group) != 0)
            group = group->next;
        cJSON_DeleteItemFromObjectCaseSensitive(group, faults[i].member);
        cJSON_AddItemToObject(group, faults[i].member, cJSON_Parse(faults[i].value));
        char *text = cJSON_Print(json);
        Plan *plan = NULL;
        Error err = {"it was accepted"};
        plan_parse(&plan, text, strlen(text), &err);
        assert_contains(err.message, faults[i].words);
        free(text);
        cJSON_Delete(json);
    }
    plan_free(good);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rules_follow_their_equations),
        cmocka_unit_test(rules_follow_their_equations_on_a_card),
        cmocka_unit_test(adamw_and_muon_move_no_more_than_they_must),
        cmocka_unit_test(a_bad_rule_is_refused_in_words_that_say_what_would_work),
    };
    return cmocka_run_group_tests(tests, zoo_open, zoo_close);
}
