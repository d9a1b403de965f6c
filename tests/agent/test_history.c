#include "agent/history.h"
#include "tests/support/check.h"
#include "tests/support/trials.h"

static const char config[] = "#define RATE 0.5\n#define RATE_TWO 2\n";

static void assert_value(const History *history, size_t trial, const char *name, const char *expected)
{
    char value[SETTING_TEXT_BYTES];
    assert_int_equal(trial_value(value, &history->trials[trial], name), expected != NULL);
    if (expected)
        assert_string_equal(value, expected);
}

static void each_trial_keeps_its_values_when_the_best_moves_on(void **state)
{
    (void)state;
    History history = history_of(config, 1);
    add_trial(&history, (Trial){.status = STATUS_DISCARD, .proposal = setting_to("RATE", "0.25")});
    add_trial(&history, (Trial){.status = STATUS_KEEP, .proposal = setting_to("RATE_TWO", "3"), .val_bpb = 0.9});
    add_trial(&history, (Trial){.status = STATUS_DISCARD, .proposal = code_edit("a gate")});
    const char *expected[][2] = {{"0.5", "2"}, {"0.25", "2"}, {"0.5", "3"}, {"0.5", "3"}};
    for (size_t i = 0; i < history.count; i++) {
        assert_value(&history, i, "RATE", expected[i][0]);
        assert_value(&history, i, "RATE_TWO", expected[i][1]);
    }
    history_free(&history);
}

static void a_trial_has_only_the_settings_of_its_own_source(void **state)
{
    (void)state;
    char *configs[] = {"#define RATE 0.5\n#define NEW 1\n", "#define RATE 0.5\n#define RATE_TWO 2\n#define NEW 1\n"};
    History history = history_of(config, 1);
    for (size_t i = 0; i < 2; i++)
        history_add(&history, &(Trial){.status = STATUS_DISCARD}, &(Source){.config = configs[i], .model = "start\n"});
    history_add(&history, &(Trial){.status = STATUS_CRASH}, &(Source){0});
    assert_value(&history, 0, "NEW", NULL);
    assert_value(&history, 1, "RATE", "0.5");
    assert_value(&history, 1, "RATE_TWO", NULL);
    assert_value(&history, 2, "RATE_TWO", "2");
    assert_value(&history, 2, "NEW", "1");
    assert_value(&history, 3, "RATE", NULL);
    history_free(&history);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_trial_keeps_its_values_when_the_best_moves_on),
        cmocka_unit_test(a_trial_has_only_the_settings_of_its_own_source),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
