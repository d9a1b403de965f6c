// The kernel harness must pass a right bf16 kernel and name each kind of fault. The card here is the CPU backend,
// with a norm of its own that stores bf16.
#include "tests/backends/cases.h"
#include "tests/support/check.h"

#include <string.h>

typedef enum { NONE, MISSED_WRITE, WRITE_PAST, WRITE_BEFORE, CHANGED_INPUT, ONE_WRONG, BIASED } Fault;
static Fault fault;
static Backend *cpu;

static Backend *open_cpu(void)
{
    Error err;
    Backend *backend = NULL;
    assert_ok(backend_open(&backend, BACKEND_CPU, (BackendOptions){0}, &err));
    return backend;
}

static void bf16_norm(Backend *self, const NormArgs *a)
{
    (void)self;
    uint16_t *x = (uint16_t *)a->x, *y = a->y;
    int64_t count = a->tokens * a->width;
    for (int64_t t = 0; t < a->tokens; t++) {
        double squares = 0;
        for (int c = 0; c < a->width; c++)
            squares += pow(bf16_to_float(x[t * a->width + c]), 2);
        a->rstd[t] = 1 / sqrt(squares / a->width + RMS_EPSILON);
    }
    for (int64_t i = 0; i < count - (fault == MISSED_WRITE); i++)
        y[i] = bf16_from_float(bf16_to_float(x[i]) * a->rstd[i / a->width] * (fault == BIASED ? 1.004F : 1));
    if (fault == WRITE_PAST || fault == WRITE_BEFORE)
        y[fault == WRITE_PAST ? count : -1] = 0;
    if (fault == CHANGED_INPUT)
        x[5] ^= 1;
    if (fault == ONE_WRONG)
        y[1000] = bf16_from_float(bf16_to_float(y[1000]) + 0.5F);
}

static void attend_one_key_short(Backend *self, const AttentionArgs *args)
{
    AttentionArgs shorter = *args;
    shorter.window--;
    cpu->attention_forward(self, &shorter);
}

// `words` is what the report must say; NULL if the case must pass.
static void check(const char *name, Backend *card, const char *words)
{
    const Case *shape = cases;
    while (strcmp(shape->name, name) != 0)
        assert_true(++shape < cases + case_count);
    Error err;
    Trial got, want;
    Buffer report = {0};
    assert_ok(case_run(&got, shape, card, &err));
    assert_ok(case_run(&want, shape, cpu, &err));
    assert_int_equal(trials_agree(&report, &got, &want, false), !words);
    assert_contains(report.data, words ? words : "y 1.7e-03");
    buffer_free(&report);
    trial_free(&got);
    trial_free(&want);
}

TEST(faults_are_named)
{
    static const char *const words[] = {
        [MISSED_WRITE] = "[1 of 50304 wrong, from 50303",
        [WRITE_PAST] = "[write past y]",
        [WRITE_BEFORE] = "[write before y]",
        [CHANGED_INPUT] = "[input x changed]",
        [ONE_WRONG] = "[1 of 50304 wrong, from 1000",
        [BIASED] = "[over 3.0e-03]",
    };
    Backend *card = open_cpu();
    card->traits.activation_bytes = sizeof(uint16_t);
    card->norm_forward = bf16_norm;
    for (fault = NONE; fault <= BIASED; fault++)
        check("norm_forward/384", card, words[fault]);
    card->close(card);
}

TEST(a_window_one_key_short_fails)
{
    Backend *card = open_cpu();
    card->attention_forward = attend_one_key_short;
    check("attention/edge 128 baseline", card, "(0, not 0.00097561)");
    card->close(card);
}

int main(void)
{
    cpu = open_cpu();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(faults_are_named),
        cmocka_unit_test(a_window_one_key_short_fails),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    cpu->close(cpu);
    return failed;
}
