#include "agent/propose/proposer.h"
#include "agent/tune/tuner.h"
#include "base/memory.h"
#include "tests/support/check.h"
#include "tests/support/trials.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char config[] = "#define RATE 0.001 // [0.0001..1.0 log]\n"
                             "#define DECAY 0.9 // [0.0..1.0]\n"
                             "#define BETA 0.9995 // [0.999..0.9999]\n"
                             "#define DEPTH 3 // [2..12]\n"
                             "#define BATCH 64 // [16|32|64|128]\n"
                             "#define PATTERN \"L\" // [\"L\"|\"SL\"|\"SSL\"]\n"
                             "#define FIXED 1\n";

static double number_of(const Settings *settings, const char *name)
{
    return settings_find(settings, name)->number;
}

// 1 at RATE 0.03, DECAY 0.3, DEPTH 7, BATCH 32 and PATTERN "SL"; about 3.3 at the start.
static double score_of(const Source *source)
{
    Settings settings;
    Error err;
    assert_ok(source_settings(&settings, source, &err));
    for (const Setting *setting = settings.items; setting < settings.items + settings.count; setting++)
        if (setting->range == RANGE_REAL || setting->range == RANGE_WHOLE)
            assert_true(setting->number >= setting->low && setting->number <= setting->high);
    assert_null(strchr(settings_find(&settings, "DEPTH")->value, '.'));
    assert_non_null(strpbrk(settings_find(&settings, "DECAY")->value, ".e"));
    assert_string_equal(settings_find(&settings, "FIXED")->value, "1");
    double score = 1 + pow(log10(number_of(&settings, "RATE") / 0.03) / 1.5, 2) +
                   pow(number_of(&settings, "DECAY") - 0.3, 2) + pow((number_of(&settings, "DEPTH") - 7) / 6, 2) +
                   0.25 * fabs(log2(number_of(&settings, "BATCH") / 32)) +
                   0.25 * (strcmp(settings_find(&settings, "PATTERN")->value, "\"SL\"") != 0);
    settings_free(&settings);
    return score;
}

static void run_trial(History *history, Random *random)
{
    Proposal proposal;
    Source source;
    Error err;
    assert_ok(tuner_suggest(&proposal, &(Situation){.history = history}, random, &err));
    assert_ok(proposal_apply(&source, &history->best_source, &proposal, &err));
    double score = score_of(&source);
    source_free(&source);
    ExperimentStatus status = score < history->trials[history->best].val_bpb ? STATUS_KEEP : STATUS_DISCARD;
    add_trial(history, (Trial){.status = status, .proposal = proposal, .val_bpb = score});
}

// The best of 60 uniform draws averages 1.27.
TEST(finds_the_optimum_of_a_mixed_space)
{
    double total = 0;
    for (uint64_t seed = 0; seed < 10; seed++) {
        Random random = {seed};
        History history = history_of(config, score_of(&(Source){.config = (char *)config, .model = ""}));
        for (int i = 0; i < 60; i++)
            run_trial(&history, &random);
        total += history.trials[history.best].val_bpb;
        history_free(&history);
    }
    if (total / 10 > 1.08)
        fail_test("the mean best score is %g", total / 10);
}

TEST(tries_every_switch_among_many_settings_early)
{
    enum { SWITCHES = 20, TRIALS = 20 };
    Buffer many = {0};
    for (int i = 0; i < SWITCHES; i++)
        buffer_printf(&many, "#define S%d 0 // [0|1|2|3]\n#define X%d 0.5 // [0.0..1.0]\n", i, i);
    History history = history_of(buffer_text(&many), 1);
    Random random = {1};
    bool tried[SWITCHES] = {0};
    for (int i = 0; i < TRIALS; i++) {
        Proposal proposal;
        Error err;
        assert_ok(tuner_suggest(&proposal, &(Situation){.history = &history}, &random, &err));
        for (size_t c = 0; c < proposal.change_count; c++)
            if (proposal.changes[c].name[0] == 'S')
                tried[strtol(proposal.changes[c].name + 1, NULL, 10)] = true;
        add_trial(&history, (Trial){.status = STATUS_DISCARD, .proposal = proposal, .val_bpb = 1.1});
    }
    for (int i = 0; i < SWITCHES; i++)
        if (!tried[i])
            fail_test("S%d was never turned on", i);
    history_free(&history);
    buffer_free(&many);
}

static double mean_suggestion(const Situation *situation)
{
    Random random = {1};
    double sum = 0;
    for (int i = 0; i < 200; i++) {
        Proposal proposal;
        Error err;
        assert_ok(tuner_suggest(&proposal, situation, &random, &err));
        assert_int_equal(proposal.change_count, 1);
        sum += strtod(proposal.changes[0].value, NULL);
        proposal_free(&proposal);
    }
    return sum / 200;
}

static const char one_setting[] = "#define X 0.5 // [0.0..1.0]\n";

TEST(steers_away_from_crashes_and_from_what_is_running)
{
    History history = history_of(one_setting, 1);
    Proposal running = setting_to("X", "0.4");
    assert_true(mean_suggestion(&(Situation){.history = &history, .in_flight = &running, .in_flight_count = 1}) > 0.6);
    add_trial(&history, (Trial){.status = STATUS_CRASH, .proposal = setting_to("X", "0.6")});
    assert_true(mean_suggestion(&(Situation){.history = &history}) < 0.4);
    proposal_free(&running);
    history_free(&history);
}

TEST(does_not_credit_values_with_a_gain_from_code)
{
    History history = history_of(one_setting, 1);
    add_trial(&history, (Trial){.status = STATUS_DISCARD, .proposal = setting_to("X", "0.9"), .val_bpb = 0.999});
    add_trial(&history, (Trial){.status = STATUS_KEEP, .proposal = code_edit("better"), .val_bpb = 0.5});
    add_trial(&history, (Trial){.status = STATUS_DISCARD, .proposal = setting_to("X", "0.1"), .val_bpb = 0.6});
    assert_true(mean_suggestion(&(Situation){.history = &history}) > 0.7);
    history_free(&history);
}

TEST(says_when_nothing_has_a_range)
{
    History history = history_of("#define X 0.5\n", 1);
    Proposal proposal;
    Error err;
    assert_fails(tuner_suggest(&proposal, &(Situation){.history = &history}, &(Random){0}, &err), "no range to search");
    history_free(&history);
}

static void add_losers(History *history, int count)
{
    for (int i = 0; i < count; i++)
        add_trial(history, (Trial){.status = STATUS_DISCARD, .proposal = setting_to("DEPTH", "9"), .val_bpb = 1.1});
}

TEST(combines_each_pair_of_near_misses_once_on_a_plateau)
{
    History history = history_of(config, 1);
    Situation situation = {.history = &history, .noise = 0.001};
    Proposal both;
    add_trial(&history, (Trial){.status = STATUS_DISCARD, .proposal = setting_to("DECAY", "0.8"), .val_bpb = 1.0004});
    add_trial(&history, (Trial){.status = STATUS_DISCARD, .proposal = code_edit("a gate"), .val_bpb = 0.9995});
    add_losers(&history, 5);
    assert_false(tuner_combine(&both, &situation, ""));

    add_losers(&history, 1);
    assert_false(tuner_combine(&both, &situation, "combine exp1 and exp2:"));
    assert_true(tuner_combine(&both, &situation, ""));
    assert_string_equal(both.description, "combine exp1 and exp2: a gate + DECAY");
    assert_int_equal(both.edit_count, 1);
    assert_string_equal(both.changes[0].value, "0.8");

    add_trial(&history, (Trial){.status = STATUS_DISCARD, .proposal = both, .val_bpb = 1.05});
    add_losers(&history, 3);
    assert_false(tuner_combine(&both, &situation, ""));
    history_free(&history);
}

static int refuse_the_rate(void *refusals, const Source *source, Error *err)
{
    if (!strstr(source->config, "0.123456"))
        return 0;
    ++*(int *)refusals;
    error_set(err, "it repeats a plan");
    return -1;
}

// RATE is the closest miss, so its five pairs come before any other that can be merged.
TEST(a_refused_pair_is_compiled_once_and_blocks_no_other)
{
    History history = history_of(config, 1);
    add_trial(&history,
              (Trial){.status = STATUS_DISCARD, .proposal = setting_to("RATE", "0.123456"), .val_bpb = 1.0001});
    const char *decays[] = {"0.8", "0.81", "0.82", "0.83"};
    for (int i = 0; i < 4; i++)
        add_trial(&history,
                  (Trial){.status = STATUS_DISCARD, .proposal = setting_to("DECAY", decays[i]), .val_bpb = 1.0002});
    add_trial(&history, (Trial){.status = STATUS_DISCARD, .proposal = code_edit("a gate"), .val_bpb = 1.0003});
    add_losers(&history, 3);

    int refusals = 0;
    Error err;
    Activity activity = {stdout, .path = "/dev/null", .lock = PTHREAD_MUTEX_INITIALIZER};
    Proposer *proposer = NULL;
    ProposerOptions options = {
        .llm.service = "none", .vet = refuse_the_rate, .activity = &activity, .context = &refusals};
    assert_ok(proposer_open(&proposer, &options, &err));
    Candidate offer = {0};
    for (int turn = 0; turn < 4; turn++) {
        candidate_free(&offer);
        assert_ok(proposer_next(&offer, proposer, &(Situation){.history = &history, .noise = 0.001}, &err));
    }
    assert_int_equal(refusals, 5);
    assert_non_null(strstr(offer.proposal.description, "DECAY + a gate"));
    candidate_free(&offer);
    proposer_close(proposer);
    history_free(&history);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(finds_the_optimum_of_a_mixed_space),
        cmocka_unit_test(tries_every_switch_among_many_settings_early),
        cmocka_unit_test(steers_away_from_crashes_and_from_what_is_running),
        cmocka_unit_test(does_not_credit_values_with_a_gain_from_code),
        cmocka_unit_test(says_when_nothing_has_a_range),
        cmocka_unit_test(combines_each_pair_of_near_misses_once_on_a_plateau),
        cmocka_unit_test(a_refused_pair_is_compiled_once_and_blocks_no_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
