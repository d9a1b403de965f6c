// The judge in simulated nights: the real review of a real journal, with scores drawn from a known noise.
#include "tests/support/check.h"

#include "agent/records.h"
#include "agent/review.h"
#include "base/random.h"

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
    double seed_luck = next->purpose == PURPOSE_SCORE ? night->protocol_seed_luck : random_normal(&night->random);
    double luck = sqrt(night->seed_share) * seed_luck + sqrt(1 - night->seed_share) * random_normal(&night->random);
    Training training = {.purpose = next->purpose, .val_bpb = night->truth[next->experiment] + noise * luck};
    fold(night, record_training("night", next->experiment, &training));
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

static Counts simulate(const Scenario *scenario, JudgeRule rule)
{
    Counts counts = {0};
    Random seeds = {2026};
    for (int n = 0; n < scenario->nights; n++) {
        Night night = {.random = {random_next(&seeds)}, .seed_share = scenario->seed_share};
        night.protocol_seed_luck = random_normal(&night.random);
        Tag start = {
            .name = "night",
            .protocol = {"text", .steps = 1, .seq = 64, .eval_tokens = 64, .backend = "cpu", .split = SPLIT_VAL}};
        fold(&night, record_start(&start));
        const Tag *tag = &night.journal.tags[0];
        try_experiment(&night, 1.0, rule);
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keeps_gains_and_not_noise),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
