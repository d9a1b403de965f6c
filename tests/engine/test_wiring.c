// However a model's ops are wired, fusing them changes no result.
#include "tests/engine/subject.h"

#include "base/memory.h"

#include <stdlib.h>

static int model_count(void)
{
    return getenv("AUTORESEARCH_LONG") ? 2000 : 25;
}

static Plan *wired_plan(int seed, const char *variant, int seq)
{
    char *model = xformat("%d wired%s", seed, variant);
    Plan *plan = zoo_plan(model, seq);
    free(model);
    return plan;
}

static void assert_near(const Subject *got, const Subject *want, int seed, double bound)
{
    const char *name = "";
    double losses = loss_error(got, want), gradient = worst_gradient_error(got, want, &name);
    if (!(losses <= bound && gradient <= bound))
        fail_test("model %d: the losses are off by %g, and the gradient of %s by %g", seed, losses, name, gradient);
}

static bool has_whole_dots(const AttentionArgs *shape)
{
    return value_dim_of(&shape->layout) % DOT_CHANNELS == 0;
}

TEST(a_model_equals_itself_with_a_copy_after_each_op)
{
    Backend *reader = cpu_backend_open((BackendOptions){0});
    reader->traits.attention_reads_dots = has_whole_dots;
    for (int seed = 1; seed <= model_count(); seed++) {
        Plan *fused = wired_plan(seed, "", SEQ), *apart = wired_plan(seed, " plain", SEQ);
        fused->tokens_per_step *= 2;
        Subject got = subject_open(fused, reader, false), want = subject_open(apart, cpu_backend(), true);
        subject_train(&got);
        subject_train(&want);
        assert_near(&got, &want, seed, 1e-4);
        subject_train(&got); // now no row of a table is new, so every op adds to it
        assert_near(&got, &want, seed, 1e-4);
        subject_evaluate(&got);
        assert_near(&got, &want, seed, 1e-4);
        subject_close(&got);
        subject_close(&want);
        plan_free(fused);
        plan_free(apart);
    }
    reader->close(reader);
}

static void train_twice(Subject *subject, int first_draw)
{
    for (int draw = first_draw; draw < first_draw + 2; draw++) {
        subject_draw_tokens(subject, draw);
        subject_train(subject);
    }
}

// An update does not clear an n-gram table's gradient: the first op to reach a row overwrites it.
TEST(a_step_leaves_nothing_in_the_next_ones_gradient)
{
    for (int seed = 1; seed <= model_count(); seed++) {
        Plan *plan = wired_plan(seed, "", SEQ);
        plan->tokens_per_step *= 2;
        Subject used = subject_open(plan, cpu_backend(), false), fresh = subject_open(plan, cpu_backend(), false);
        train_twice(&used, 0);
        subject_update(&used, 0);
        for (int id = 1; id <= plan->param_count; id++) {
            float *weights = subject_read(&used, id, TENSOR_WEIGHT);
            subject_write(&fresh, id, TENSOR_WEIGHT, weights);
            free(weights);
        }
        train_twice(&used, 2);
        train_twice(&fresh, 2);
        assert_near(&used, &fresh, seed, 0);
        subject_close(&used);
        subject_close(&fresh);
        plan_free(plan);
    }
}

static double error_of_fp8(Plan *plan, const Subject *exact, int seed)
{
    plan->fp8 = 1;
    plan->recompute = seed % 2;
    Subject shared = subject_open(plan, cpu_backend(), false), apart = subject_open(plan, cpu_backend(), true);
    subject_train(&shared);
    subject_train(&apart);
    assert_near(&shared, &apart, seed, 0);
    double error = worst_gradient_error(&shared, exact, &(const char *){""});
    subject_close(&shared);
    subject_close(&apart);
    plan_free(plan);
    return error;
}

// A fused kernel picks other scales, so it rounds differently, but about as much.
TEST(in_fp8_it_errs_no_more_than_with_the_copies)
{
    for (int seed = 1; seed <= model_count() / 4; seed++) {
        Plan *plan = wired_plan(seed, "", 128);
        Subject exact = subject_open(plan, cpu_backend(), false);
        subject_train(&exact);
        double fused = error_of_fp8(wired_plan(seed, "", 128), &exact, seed);
        double apart = error_of_fp8(wired_plan(seed, " plain", 128), &exact, seed);
        if (!(fused <= 1.5 * apart + 0.01))
            fail_test("model %d: a gradient is off by %g, and with copies by %g", seed, fused, apart);
        subject_close(&exact);
        plan_free(plan);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_model_equals_itself_with_a_copy_after_each_op),
        cmocka_unit_test(a_step_leaves_nothing_in_the_next_ones_gradient),
        cmocka_unit_test(in_fp8_it_errs_no_more_than_with_the_copies),
    };
    return cmocka_run_group_tests(tests, zoo_open, zoo_close);
}
