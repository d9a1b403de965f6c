// The final check. The search chose its winner by scores on the validation rows, so that score flatters it. Baseline
// and winner are trained again on seeds, and scored on rows, that had no part in the choice.
#include "agent/run_state.h"

#include "agent/records.h"
#include "base/statistics.h"

#include <math.h>

enum { FIRST_FINAL_SEED = 1000000, MOST_TRIES = 2 };

bool final_is_due(const Run *run)
{
    const Tag *tag = run_tag(run);
    bool done = tag->final.seeds > 0 && tag->final.winner == tag->best;
    return run->options.final_seeds > 0 && run->has_heldout && tag->best != tag->baseline && !done;
}

// Each winner has seeds of its own, so that both halves of a pair are trained side by side.
static int64_t final_seed(const Run *run, int index)
{
    return run->options.protocol.seed + FIRST_FINAL_SEED +
           ((int64_t)run_tag(run)->best * MAX_FINAL_SEEDS + index) % FIRST_FINAL_SEED;
}

typedef struct {
    const Training *scored; // the fastest, or NULL
    int tries;
    bool running;
} Half;

static Half find_half(const Run *run, int number, int64_t seed)
{
    Half half = {0};
    const Experiment *experiment = run_experiment(run, number);
    for (int i = 0; i < experiment->training_count; i++) {
        const Training *training = &experiment->trainings[i];
        if (training->purpose != PURPOSE_FINAL || training->seed != seed)
            continue;
        half.tries++;
        if (training->outcome == OUTCOME_OK &&
            (!half.scored || training->tokens_per_second > half.scored->tokens_per_second))
            half.scored = training;
    }
    for (int i = 0; i < run->options.slots; i++) {
        const Job *job = run->slots[i].job;
        half.running |= job && job->ticket.experiment == number && job->ticket.seed == seed;
    }
    return half;
}

static FinalResult sum_up(const Run *run)
{
    const Tag *tag = run_tag(run);
    Moments baseline = {0}, winner = {0}, gains = {0};
    for (int i = 0; i < run->final_seeds; i++) {
        const Training *before = find_half(run, tag->baseline, final_seed(run, i)).scored;
        const Training *after = find_half(run, tag->best, final_seed(run, i)).scored;
        if (before && after) {
            moments_add(&baseline, before->val_bpb);
            moments_add(&winner, after->val_bpb);
            moments_add(&gains, before->val_bpb - after->val_bpb);
        }
    }
    if (gains.count < 2)
        return (FinalResult){0};
    double error = moments_error(gains);
    double reach = student_quantile(0.975, gains.count - 1) * error;
    return (FinalResult){gains.count, tag->baseline, tag->best,          baseline.mean,     winner.mean,
                         gains.mean,  error,         gains.mean - reach, .high = gains.mean + reach};
}

int final_advance(Run *run, Error *err)
{
    bool complete = true;
    for (int i = 0; i < 2 * run->final_seeds; i++) {
        int number = i % 2 ? run_tag(run)->best : run_tag(run)->baseline;
        int64_t seed = final_seed(run, i / 2);
        Half half = find_half(run, number, seed);
        if (!half.running && ((half.scored && !half.scored->slow) || half.tries >= MOST_TRIES))
            continue;
        complete = false;
        int slot = half.running ? -1 : jobs_free_slot(run, half.tries > 0);
        if (slot >= 0 && jobs_start(run, slot, number, PURPOSE_FINAL, seed, err) < 0)
            return -1;
    }
    if (!complete)
        return 0;
    FinalResult result = sum_up(run);
    if (result.seeds == 0) {
        activity_say(&run->activity, "the final check has no result, as too many of its trainings failed");
        return 0;
    }
    return journal_write(&run->journal, record_final(run->tag_name, &result), err);
}
