// The judge in simulated nights: the real review of a real journal, with scores drawn from a known noise.
#include "tests/support/check.h"

#include "agent/judge/final_check.h"
#include "agent/judge/review.h"
#include "base/random.h"
#include "records/records.h"

#include <math.h>
#include <stdio.h>

static const double noise = 0.00077, gains[] = {0, 0.0015, 0.003};
enum { KINDS = 3 };

typedef struct {
    const char *name;
    int nights, proposals;
    double share_of_gains; // the rest have no effect
    double seed_share;     // of the variance that is the seed's own, the same for every plan
} Scenario;

typedef struct {
    double proposed[KINDS], kept[KINDS], trainings[KINDS];
} Counts;

typedef struct {
    Journal journal;
    Random random;
    double truth[512]; // by experiment
    double seed_share, protocol_seed_luck;
} Night;

static void fold(Night *night, cJSON *record)
{
    assert_true(record_fold(&night->journal, record));
    cJSON_Delete(record);
}

static void train(Night *night, const Next *next)
{
    double seed_luck = next->order.purpose == PURPOSE_SCORE ? night->protocol_seed_luck : random_normal(&night->random);
    double luck = sqrt(night->seed_share) * seed_luck + sqrt(1 - night->seed_share) * random_normal(&night->random);
    TrainingRecord training = {.purpose = next->order.purpose,
                               .val_bpb = night->truth[next->order.experiment] + noise * luck};
    fold(night, record_training("night", next->order.experiment, &training));
}

// Returns the number of trainings, those of the best included.
static int try_experiment(Night *night, double truth, JudgeRule rule)
{
    Journal *journal = &night->journal;
    Experiment experiment = {.number = journal->experiment_count, .parent = journal->tags[0].best};
    night->truth[experiment.number] = truth;
    fold(night, record_experiment("night", &experiment));
    for (int trainings = 0;; trainings++) {
        Next next = review_experiment(journal, &journal->experiments[experiment.number], (ReviewRules){.judge = rule});
        if (next.kind == NEXT_VERDICT) {
            experiment.status = next.status;
            fold(night, record_verdict("night", &experiment));
            return trainings;
        }
        train(night, &next);
    }
}

// Release night->journal with records_free.
static const Tag *begin_night(Night *night, uint64_t seed, double seed_share, JudgeRule rule)
{
    *night = (Night){.random = {seed}, .seed_share = seed_share};
    night->protocol_seed_luck = random_normal(&night->random);
    Tag start = {.name = "night",
                 .protocol = {"text", .steps = 1, .seq = 64, .eval_tokens = 64, .backend = "cpu", .split = SPLIT_VAL}};
    fold(night, record_start(&start));
    try_experiment(night, 1.0, rule);
    return &night->journal.tags[0];
}

static Counts simulate(const Scenario *scenario, JudgeRule rule)
{
    Counts counts = {0};
    Random seeds = {2026};
    for (int n = 0; n < scenario->nights; n++) {
        Night night;
        const Tag *tag = begin_night(&night, random_next(&seeds), scenario->seed_share, rule);
        for (int i = 0; i < scenario->proposals; i++) {
            int kind = random_uniform(&seeds) < scenario->share_of_gains ? 1 + (int)random_below(&seeds, 2) : 0;
            int before = tag->kept;
            counts.trainings[kind] += try_experiment(&night, night.truth[tag->best] - gains[kind], rule);
            counts.kept[kind] += tag->kept - before;
            counts.proposed[kind]++;
        }
        records_free(&night.journal);
    }
    printf("%-36s %-6s %.2f trainings for each no-effect proposal; kept:", scenario->name,
           rule == JUDGE_NOISE ? "noise" : "strict", counts.trainings[0] / counts.proposed[0]);
    for (int kind = 0; kind < KINDS && counts.proposed[kind] > 0; kind++)
        printf("  %.1f%% of %g", 100 * counts.kept[kind] / counts.proposed[kind], gains[kind]);
    printf("\n");
    return counts;
}

TEST(keeps_gains_and_not_noise)
{
    static const Scenario scenarios[] = {
        {"100 proposals, a fifth of them gains", 150, 100, 0.2, 0},
        {"20 proposals, half of them gains", 400, 20, 0.5, 0},
        {"300 proposals, one in 20 a gain", 100, 300, 0.05, 0},
        {"100 proposals, no gains", 100, 100, 0, 0},
        {"100 proposals, luck shared by seed", 150, 100, 0.2, 0.95},
    };
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++) {
        Counts counts = simulate(&scenarios[i], JUDGE_NOISE), strict = simulate(&scenarios[i], JUDGE_STRICT);
        assert_true(counts.trainings[0] <= 1.6 * counts.proposed[0]);
        assert_true(counts.kept[0] <= 0.05 * counts.proposed[0]);
        assert_true(counts.kept[1] >= 0.5 * counts.proposed[1]);
        assert_true(counts.kept[2] >= 0.9 * counts.proposed[2]);
        assert_true(strict.kept[0] > counts.kept[0]);
    }
}

typedef struct {
    const char *name;
    JudgeRule rule;
    int proposals;
    double seed_share;
    double final_noise; // on the held-out rows, as a multiple of the search's
    double least, most; // of the intervals that hold the true gain
    double widest;      // their mean half-width, in the search's noises
} FinalScenario;

static FinalResult check_winner(Night *night, const Tag *tag, double scale)
{
    FinalPair pairs[3];
    for (int i = 0; i < 3; i++) {
        double shared = sqrt(night->seed_share) * random_normal(&night->random), own = sqrt(1 - night->seed_share);
        pairs[i].baseline = night->truth[tag->baseline] + scale * (shared + own * random_normal(&night->random));
        pairs[i].winner = night->truth[tag->best] + scale * (shared + own * random_normal(&night->random));
    }
    return final_sum_up(pairs, 3, review_pooled_noise(&night->journal, tag));
}

// The noise is what the judge itself measured, on the seeds that it chose to add.
static void simulate_final(const FinalScenario *scenario)
{
    enum { NIGHTS = 1000, CHECKS = 5 };
    Random seeds = {2027};
    double covered = 0, too_high = 0, reach = 0, count = 0;
    for (int n = 0; n < NIGHTS; n++) {
        Night night;
        const Tag *tag = begin_night(&night, random_next(&seeds), scenario->seed_share, scenario->rule);
        for (int i = 0; i < scenario->proposals; i++)
            try_experiment(&night, night.truth[tag->best] - gains[random_below(&seeds, 5) == 0], scenario->rule);
        double truth = night.truth[tag->baseline] - night.truth[tag->best];
        for (int i = 0; i < CHECKS && tag->best != tag->baseline; i++) {
            FinalResult final = check_winner(&night, tag, scenario->final_noise * noise);
            count++;
            covered += final.low <= truth && truth <= final.high;
            too_high += final.low > truth;
            reach += (final.high - final.low) / 2 / noise;
        }
        records_free(&night.journal);
    }
    printf("%-44s %.0f intervals: %.1f%% hold the gain, %.1f%% lie above it; half-width %.1f noises\n", scenario->name,
           count, 100 * covered / count, 100 * too_high / count, reach / count);
    assert_true(covered >= scenario->least * count && covered <= scenario->most * count);
    assert_true(reach <= scenario->widest * count);
}

TEST(the_final_interval_covers_as_it_claims)
{
    static const FinalScenario scenarios[] = {
        {"40 proposals", JUDGE_NOISE, 40, 0, 1, 0.95, 0.98, 2.4},
        {"5 proposals", JUDGE_NOISE, 5, 0, 1, 0.95, 0.99, 3},
        {"strict, so no noise was measured", JUDGE_STRICT, 10, 0, 1, 0.94, 0.96, 3.3},
        {"luck shared by seed", JUDGE_NOISE, 20, 0.95, 1, 0.95, 1, 2.4},
        {"held-out rows twice as noisy", JUDGE_NOISE, 20, 0, 2, 0.85, 1, 7},
        {"held-out rows ten times as noisy", JUDGE_NOISE, 20, 0, 10, 0.9, 1, 35},
    };
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
        simulate_final(&scenarios[i]);
}

TEST(three_seeds_that_agree_by_chance_confirm_nothing)
{
    FinalPair pairs[] = {{1.0010, 1.0000}, {1.0011, 1.0000}, {1.0009, 1.0000}};
    assert_true(final_sum_up(pairs, 3, (Noise){0}).low > 0);
    // Pooled: (18 * 0.002^2 + 0.0001^2) / 20, and t is 2.086.
    FinalResult final = final_sum_up(pairs, 3, (Noise){18 * 0.002 * 0.002, 18});
    assert_int_equal(final.freedom, 20);
    assert_float_equal(final.low, 0.001 - 2.086 * 0.0018975 * sqrt(2.0 / 3), 1e-6);
}

TEST(a_failed_seed_counts)
{
    Noise night = {1e-6, 10};
    FinalResult final = final_sum_up((FinalPair[]){{1.1, 1}, {1.1, 0}, {1.1, 1}}, 3, night);
    assert_true(final.seeds == 3 && final.winner_failures == 1 && final.gain == 0 && final.low == 0);
    final = final_sum_up((FinalPair[]){{1.1, 1}, {0, 0.5}, {1.1, 1}}, 3, night);
    assert_true(final.seeds == 3 && final.baseline_failures == 1);
    assert_float_equal(final.gain, 0.1, 1e-6);
    assert_true(final_sum_up((FinalPair[]){{1.1, 1}, {0, 1}}, 2, (Noise){0}).low == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keeps_gains_and_not_noise),
        cmocka_unit_test(the_final_interval_covers_as_it_claims),
        cmocka_unit_test(three_seeds_that_agree_by_chance_confirm_nothing),
        cmocka_unit_test(a_failed_seed_counts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
