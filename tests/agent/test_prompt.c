#include "agent/propose/prompt.h"
#include "base/memory.h"
#include "tests/support/check.h"
#include "tests/support/trials.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OUTSIDE_HISTORY_BYTES = 2048 }; // of these tests' prompts

static const char config[] = "#define RATE 0.5 // [0.0..1.0]\n#define DEPTH 4 // [1..9]\n";

static Buffer user_prompt(const History *history, size_t history_bytes)
{
    Buffer prompt = {0};
    prompt_user(&prompt, &(Situation){.history = history}, history_bytes, "");
    assert_in_range(prompt.size, 1, history_bytes + OUTSIDE_HISTORY_BYTES);
    return prompt;
}

// Every trial is a wordy edit by the LLM, which is the most that there can be to remember.
static History long_history(int count)
{
    History history = history_of(config, 1);
    for (int i = 1; i < count; i++) {
        char text[300];
        snprintf(text, sizeof text, "%s idea %04d, which %0250d", i < 50 ? "convolution" : "gating", i, 0);
        Trial trial = {.status = STATUS_DISCARD, .by_llm = true, .proposal = code_edit(text), .val_bpb = 1.01};
        if (i % 100 == 0)
            trial = (Trial){.status = STATUS_KEEP, .proposal = trial.proposal, .val_bpb = 1 - i * 1e-5};
        if (i == 3)
            trial = (Trial){.status = STATUS_CRASH, .proposal = trial.proposal, .note = "loss is NaN at step 12"};
        add_trial(&history, trial);
    }
    return history;
}

TEST(names_every_one_of_1000_ideas_within_the_bound)
{
    History history = long_history(1000);
    Buffer prompt = user_prompt(&history, PROMPT_HISTORY_BYTES);
    for (int i = 1; i < 1000; i++) {
        char idea[32];
        snprintf(idea, sizeof idea, "idea %04d", i);
        assert_contains(prompt.data, idea);
    }
    assert_contains(prompt.data, "loss is NaN at step 12");
    buffer_free(&prompt);
    history_free(&history);
}

TEST(keeps_a_trace_of_the_oldest_when_room_runs_out)
{
    History history = long_history(3000);
    for (size_t bytes = PROMPT_HISTORY_BYTES; bytes >= 1024; bytes /= 2) {
        Buffer prompt = user_prompt(&history, bytes);
        assert_contains(prompt.data, "idea 2999");
        if (bytes >= 4096)
            assert_contains(prompt.data, " convolution 49,");
        buffer_free(&prompt);
    }
    history_free(&history);
}

TEST(remembers_the_extreme_values_that_lost)
{
    History history = history_of(config, 1);
    add_trial(&history, (Trial){.status = STATUS_CRASH, .proposal = setting_to("RATE", "9.5")});
    add_trial(&history, (Trial){.status = STATUS_DISCARD, .proposal = setting_to("RATE", "0.001"), .val_bpb = 1.25});
    for (int i = 0; i < 1000; i++) {
        char value[16];
        snprintf(value, sizeof value, "0.6%03d", i);
        add_trial(&history, (Trial){.status = STATUS_DISCARD, .proposal = setting_to("RATE", value), .val_bpb = 1.1});
    }
    Buffer prompt = user_prompt(&history, 8192);
    assert_contains(prompt.data, "RATE, 1002 values: 0.001 (+0.2500)");
    assert_contains(prompt.data, "9.5 (crash)\n");
    buffer_free(&prompt);
    history_free(&history);
}

static void assert_advice(const History *history, const char *words, bool present)
{
    Buffer prompt = user_prompt(history, PROMPT_HISTORY_BYTES);
    assert_int_equal(strstr(prompt.data, words) != NULL, present);
    buffer_free(&prompt);
}

TEST(a_plateau_asks_for_one_kind_of_idea_after_another)
{
    History history = history_of(config, 1);
    for (int i = 1; i <= 12; i++) {
        char value[16];
        snprintf(value, sizeof value, "0.6%d1", i);
        add_trial(&history, (Trial){.status = STATUS_DISCARD, .proposal = setting_to("RATE", value), .val_bpb = 1.1});
        assert_advice(&history, "wanted now is a change of structure", i >= 6 && i < 12);
    }
    assert_advice(&history, "wanted now is capacity", true);
    add_trial(&history, (Trial){.status = STATUS_KEEP, .proposal = setting_to("DEPTH", "5"), .val_bpb = 0.9});
    assert_advice(&history, "plateau", false);
    history_free(&history);
}

TEST(lists_the_near_misses_closest_first)
{
    History history = history_of(config, 1);
    add_trial(&history, (Trial){.status = STATUS_DISCARD, .proposal = setting_to("RATE", "0.6"), .val_bpb = 1.0002});
    add_trial(&history, (Trial){.status = STATUS_DISCARD, .proposal = setting_to("RATE", "0.9"), .val_bpb = 1.1});
    assert_advice(&history, "Near misses", false);
    add_trial(&history, (Trial){.status = STATUS_DISCARD, .proposal = setting_to("DEPTH", "5"), .val_bpb = 0.9999});
    assert_advice(&history, "clear the noise.\nexp3 -0.000100", true);
    assert_advice(&history, "[DEPTH=5]\nexp1 +0.000200", true);
    assert_advice(&history, "\nexp2 +0.1000", false);
    add_trial(
        &history,
        (Trial){
            .status = STATUS_EARLY_STOP,
            .proposal = setting_to("RATE", "0.4"),
            .note =
                "screened out at 50% of its training, as it was heading for val_bpb 1.000100 against exp0's 1.000000"});
    assert_advice(&history, "[DEPTH=5]\nexp4 +0.000100", true);
    history_free(&history);
}

TEST(tells_of_curves_profile_tuner_and_what_is_in_flight)
{
    History history = history_of(config, 1);
    Trial trial = {.status = STATUS_KEEP, .proposal = setting_to("RATE", "0.7"), .val_bpb = 0.99};
    trial.losses[2] = 3.25F; // at 50%
    add_trial(&history, trial);
    Proposal running = setting_to("DEPTH", "7");
    Situation situation = {.history = &history,
                           .in_flight = &running,
                           .in_flight_count = 1,
                           .hardware = "H100",
                           .profile = "mlp 40%\xff",
                           .noise = 0.00077};
    Buffer prompt = {0};
    prompt_user(&prompt, &situation, PROMPT_HISTORY_BYTES, "wider: does not fit");
    const char *expected[] = {"#define RATE 0.7",
                              "start\n",
                              "H100",
                              "mlp 40%\xef\xbf\xbd",
                              "0.00077",
                              "exp1 keep 0.990000 (-0.010000)",
                              "3.250@50%",
                              "searches near exp1",
                              "[DEPTH=7]",
                              "wider: does not fit"};
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_contains(prompt.data, expected[i]);
    buffer_free(&prompt);
    proposal_free(&running);
    history_free(&history);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_every_one_of_1000_ideas_within_the_bound),
        cmocka_unit_test(keeps_a_trace_of_the_oldest_when_room_runs_out),
        cmocka_unit_test(remembers_the_extreme_values_that_lost),
        cmocka_unit_test(a_plateau_asks_for_one_kind_of_idea_after_another),
        cmocka_unit_test(lists_the_near_misses_closest_first),
        cmocka_unit_test(tells_of_curves_profile_tuner_and_what_is_in_flight),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
