// What docs/language/speed.md says costs no pass takes none, and computes what its passes would.
#include "tests/engine/subject.h"

#include "base/memory.h"

#include <string.h>

static Profile profile_of(const char *model, bool fp8)
{
    Error err;
    Profile profile;
    Plan *plan = zoo_plan(model, fp8 ? 128 : SEQ);
    plan->fp8 = fp8;
    Subject s = subject_open(plan, cpu_backend(), false);
    assert_ok(engine_profile(s.engine, &profile, s.tokens, 1, 0, 0, &err));
    subject_close(&s);
    plan_free(plan);
    return profile;
}

static ProfileRow row_named(const Profile *profile, const char *label)
{
    for (int i = 0; i < profile->count; i++)
        if (strcmp(profile->rows[i].label, label) == 0)
            return profile->rows[i];
    return (ProfileRow){0};
}

static int launches(const Profile *profile, const char *label)
{
    return row_named(profile, label).launches;
}

static void assert_same_gradients(const char *model, const char *other)
{
    Plan *plans[] = {zoo_plan(model, SEQ), zoo_plan(other, SEQ)};
    Subject both[2];
    for (int i = 0; i < 2; i++) {
        both[i] = subject_open(plans[i], cpu_backend(), false);
        subject_train(&both[i]);
    }
    const char *name = "";
    assert_true(loss_error(&both[0], &both[1]) < 1e-5 && worst_gradient_error(&both[0], &both[1], &name) < 1e-4);
    for (int i = 0; i < 2; i++) {
        subject_close(&both[i]);
        plan_free(plans[i]);
    }
}

TEST(a_threshold_keeps_no_input_and_equals_its_formula)
{
    Profile plain = profile_of("thresholds", false), disguised = profile_of("disguised thresholds", false);
    double inputs = row_named(&disguised, "mlp up").bytes - row_named(&plain, "mlp up").bytes;
    assert_true(inputs == 2.0 * ROWS * SEQ * 48 * sizeof(float));
    assert_same_gradients("thresholds", "disguised thresholds");
}

TEST(a_gain_takes_no_pass_and_equals_its_formula)
{
    Profile plain = profile_of("sharpness", false), disguised = profile_of("disguised sharpness", false);
    assert_int_equal(launches(&plain, "q, k or v formula"), 2);
    assert_int_equal(launches(&disguised, "q, k or v formula"), 4);
    assert_same_gradients("sharpness", "disguised sharpness");
}

TEST(a_key_offset_takes_one_pass_each_way_and_equals_its_formula)
{
    Profile plain = profile_of("offsets", false), disguised = profile_of("disguised offsets", false);
    assert_int_equal(launches(&plain, "q, k or v formula") + launches(&plain, "q, k or v copy"), 1);
    assert_int_equal(launches(&plain, "q, k or v formula backward") + launches(&plain, "rope and QK norm backward"), 1);
    assert_int_equal(launches(&disguised, "q, k or v formula backward"), 1);
    assert_same_gradients("offsets", "disguised offsets");
}

TEST(a_sum_reads_its_rows_and_makes_its_norm_in_one_pass)
{
    Profile rows = profile_of("sum of rows", false), sum = profile_of("long sum", false);
    assert_int_equal(launches(&rows, "embed"), 2); // those that another op reads too
    assert_int_equal(launches(&rows, "long mix"), 1);
    assert_int_equal(launches(&rows, "mix") + launches(&rows, "norm"), 0);
    assert_int_equal(launches(&sum, "long mix") + launches(&sum, "mix"), 2);
}

TEST(a_compute_makes_its_norm_unless_it_has_prev)
{
    Profile profile = profile_of("normed computes", false);
    assert_int_equal(launches(&profile, "norm"), 1);
}

TEST(a_layer_writes_its_own_fp8)
{
    Profile profile = profile_of("record layers", true);
    assert_int_equal(launches(&profile, "qkv dW fp8"), 2);
    assert_int_equal(launches(&profile, "value tables"), 2);
    assert_int_equal(launches(&profile, "quantise weights"), 1);
    assert_int_equal(launches(&profile, "quantise"), 1); // the head's input
}

static bool always(const AttentionArgs *shape)
{
    (void)shape;
    return true;
}

static int with_dots;

static void count_dots(Backend *self, const AttentionArgs *args)
{
    with_dots += args->dots != NULL;
    cpu_backend()->attention_backward(self, args);
}

static void assert_same_with_dots(const char *model, int attentions)
{
    Plan *plan = zoo_plan(model, SEQ);
    Backend *reader = cpu_backend_open((BackendOptions){0});
    reader->traits.attention_reads_dots = always;
    reader->attention_backward = count_dots;
    Subject got = subject_open(plan, reader, false), want = subject_open(plan, cpu_backend(), false);
    with_dots = 0;
    subject_train(&got);
    subject_train(&want);
    const char *name = "";
    assert_int_equal(with_dots, attentions);
    assert_true(worst_gradient_error(&got, &want, &name) < 1e-4);
    subject_close(&got);
    subject_close(&want);
    reader->close(reader);
    plan_free(plan);
}

TEST(the_output_matmul_makes_attentions_dots_with_and_without_a_formula)
{
    assert_same_with_dots("record layers", 2);
    assert_same_with_dots("gated heads", 1);
}

TEST(a_layers_value_tables_share_their_launches)
{
    Profile lone = profile_of("attention", false), several = profile_of("record layers", false);
    assert_int_equal(launches(&lone, "value tables"), 0);
    assert_int_equal(launches(&lone, "value tables backward"), 1);
    assert_int_equal(launches(&several, "value tables backward"), launches(&several, "value tables"));
}

static bool one_after_the_other(Backend *self, const MatmulNormArgs *args)
{
    self->matmul(self, &args->matmul);
    backend_run_norm(self, args);
    return true;
}

TEST(a_backend_is_offered_each_norm_with_the_matmul_before_it)
{
    cpu_backend()->matmul_with_norm = one_after_the_other;
    Profile profile = profile_of("record layers", false);
    cpu_backend()->matmul_with_norm = NULL;
    const char *pairs[] = {"attention out + norm", "mlp down + mix", "mlp up dx + norm backward",
                           "qkv dx + mix backward"};
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        assert_int_equal(launches(&profile, pairs[i]), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_backend_is_offered_each_norm_with_the_matmul_before_it),
        cmocka_unit_test(a_threshold_keeps_no_input_and_equals_its_formula),
        cmocka_unit_test(a_gain_takes_no_pass_and_equals_its_formula),
        cmocka_unit_test(a_key_offset_takes_one_pass_each_way_and_equals_its_formula),
        cmocka_unit_test(a_sum_reads_its_rows_and_makes_its_norm_in_one_pass),
        cmocka_unit_test(a_compute_makes_its_norm_unless_it_has_prev),
        cmocka_unit_test(a_layer_writes_its_own_fp8),
        cmocka_unit_test(the_output_matmul_makes_attentions_dots_with_and_without_a_formula),
        cmocka_unit_test(a_layers_value_tables_share_their_launches),
    };
    return cmocka_run_group_tests(tests, zoo_open, zoo_close);
}
