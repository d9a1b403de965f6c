// The zoo's model "every loss", written again in doubles from its equations. Its logits and its scored losses must be
// ours, and differences of its whole objective must give our gradients.
#include "base/memory.h"
#include "engine/indices.h"
#include "tests/engine/subject.h"
#include "tests/support/card.h"

#include <math.h>
#include <stdlib.h>

enum { WIDTH = 32, HALF = WIDTH / 2, COUNT = ROWS * SEQ };
enum { EMBEDDING, PAIR, CENTRE, AHEAD, HEAD, SCALE, BIAS, NAMES };
static const char *const names[NAMES] = {"embedding", "pair", "centre", "ahead", "head", "scale", "bias"};

typedef struct {
    double *weights[NAMES];
    const int32_t *tokens;
    int32_t ids[2][COUNT], signs[COUNT];
    double logits[COUNT][VOCAB], losses[COUNT];
} Equations;

static void project(double *z, const double *weights, const double *x)
{
    for (int v = 0; v < VOCAB; v++) {
        z[v] = 0;
        for (int c = 0; c < WIDTH; c++)
            z[v] += weights[v * WIDTH + c] * x[c];
    }
}

static void cap(double *z, double softcap)
{
    for (int v = 0; v < VOCAB; v++)
        z[v] = softcap * tanh(z[v] / softcap);
}

static double log_sum_exp(const double *z)
{
    double sum = 0;
    for (int v = 0; v < VOCAB; v++)
        sum += exp(z[v]);
    return log(sum);
}

static double mean(const double *z)
{
    double sum = 0;
    for (int v = 0; v < VOCAB; v++)
        sum += z[v];
    return sum / VOCAB;
}

static double loss_ahead(const double *z, const int32_t *row, int t, int ahead)
{
    for (int k = 1; k < ahead; k++)
        if (t + k == SEQ || row[t + k] == BOS)
            return 0;
    return log_sum_exp(z) - z[row[t + ahead]];
}

static double token_objective(Equations *e, int i)
{
    double *const *w = e->weights, x[WIDTH], *z = e->logits[i], total = 0, scale = *w[SCALE], top = -INFINITY;
    const int32_t *row = e->tokens + i / SEQ * (SEQ + 1);
    int t = i % SEQ;
    for (int c = 0; c < WIDTH; c++) {
        int sign = lookup_signs(e->signs[i], c / 8 * 8) >> c % 8 & 1 ? -1 : 1;
        x[c] = w[EMBEDDING][row[t] * WIDTH + c] + sign * w[PAIR][e->ids[c / HALF][i] * HALF + c % HALF];
        total += 0.4 * pow(x[c] - w[CENTRE][c], 2) / WIDTH;
    }
    project(z, w[AHEAD], x);
    cap(z, 2);
    total += 0.4 * loss_ahead(z, row, t, 3);
    project(z, w[HEAD], x);
    total += 0.2 * loss_ahead(z, row, t, 2);
    double centre = mean(z);
    for (int v = 0; v < VOCAB; v++)
        top = fmax(top, z[v]);
    for (int v = 0; v < VOCAB; v++)
        z[v] = scale * (z[v] - centre) + w[BIAS][v] + 0.1 * top;
    cap(z, 3);
    e->losses[i] = loss_ahead(z, row, t, 1);
    return total + 0.9 * e->losses[i] + 0.1 * (log_sum_exp(z) - mean(z)) + 0.05 * pow(log_sum_exp(z) * scale, 2);
}

static double objective(Equations *e)
{
    double total = 0;
    for (int i = 0; i < COUNT; i++)
        total += token_objective(e, i);
    return total / COUNT;
}

static void equations_read(Equations *e, const Subject *s)
{
    for (int n = 0; n < NAMES; n++) {
        int id = plan_find_param(s->plan, names[n]);
        float *weights = subject_read(s, id, TENSOR_WEIGHT);
        e->weights[n] = xcalloc(size_of(s->plan, id), sizeof(double));
        for (int64_t i = 0; i < size_of(s->plan, id); i++)
            e->weights[n][i] = weights[i];
        free(weights);
    }
    e->tokens = s->tokens;
    const PlanParam *pair = &s->plan->params[plan_find_param(s->plan, "pair")];
    for (int row = 0; row < ROWS; row++) {
        TokenRows text = {s->tokens + row * (SEQ + 1), SEQ, SEQ, BOS};
        for (int hash = 0; hash < 2; hash++)
            indices_choose(e->ids[hash] + row * SEQ, text, pair, hash);
        indices_sign_keys(e->signs + row * SEQ, text, pair);
    }
}

static void assert_near(const char *what, double got, double want, double tolerance)
{
    if (!(fabs(got - want) <= tolerance))
        fail_test("%s: got %.9g, not %.9g", what, got, want);
}

TEST(logits_losses_and_gradients_follow_the_equations)
{
    Plan *plan = zoo_plan("every loss", SEQ);
    Subject s = subject_open(plan, cpu_backend(), false);
    static Equations e;
    equations_read(&e, &s);
    objective(&e);
    assert_true(subject_train(&s) == subject_evaluate(&s));
    for (int i = 0; i < COUNT; i++)
        assert_near("loss", s.losses[i], e.losses[i], 1e-5);
    Error err;
    float logits[VOCAB];
    assert_ok(engine_logits(s.engine, s.tokens, 5, logits, &err));
    for (int v = 0; v < VOCAB; v++)
        assert_near("logit", logits[v], e.logits[5][v], 1e-5);

    assert_int_equal(plan->param_count, NAMES);
    for (int n = 0; n < NAMES; n++) {
        int id = plan_find_param(plan, names[n]);
        float *gradient = subject_read(&s, id, TENSOR_GRADIENT);
        for (int64_t i = 0, count = size_of(plan, id); i < count; i += 1 + count / 40) {
            e.weights[n][i] += 1e-6;
            double above = objective(&e);
            e.weights[n][i] -= 2e-6;
            assert_near(names[n], gradient[i], (above - objective(&e)) / 2e-6, 1e-5 * length_of(gradient, count));
            e.weights[n][i] += 1e-6;
        }
        free(gradient);
    }
    assert_causal(&s);
    for (int n = 0; n < NAMES; n++)
        free(e.weights[n]);
    subject_close(&s);
    plan_free(plan);
}

static void assert_scores_as_uniform(Backend *backend)
{
    Plan *plan = zoo_plan("huge logits", SEQ);
    Subject s = subject_open(plan, backend, false);
    assert_near("training", subject_train(&s), log(VOCAB), 1e-5);
    assert_near("scoring", subject_evaluate(&s), log(VOCAB), 1e-5);
    subject_close(&s);
    plan_free(plan);
}

TEST(neither_huge_logits_nor_an_objective_can_lower_the_score)
{
    assert_scores_as_uniform(cpu_backend());
    if (!machine_has_card())
        return;
    Error err;
    Backend *card = NULL;
    assert_ok(backend_open(&card, BACKEND_CUDA, (BackendOptions){0}, &err));
    assert_scores_as_uniform(card);
    card->close(card);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(logits_losses_and_gradients_follow_the_equations),
        cmocka_unit_test(neither_huge_logits_nor_an_objective_can_lower_the_score),
    };
    return cmocka_run_group_tests(tests, zoo_open, zoo_close);
}
