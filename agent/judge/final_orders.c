#include "agent/judge/final_orders.h"

#include "agent/judge/final_check.h"

enum { FIRST_FINAL_SEED = 1000000 }; // above those of the search, which go by the job's number
enum { MOST_LOST = 4 };

// A check that was made under other conditions is made again.
static bool final_is_done(const FinalCheck *check)
{
    const Tag *tag = check->tag;
    if (tag->final.seeds == 0 || tag->final.winner != tag->best)
        return false;
    const Experiment *winner = &check->journal->experiments[tag->best];
    for (int i = 0; i < winner->training_count; i++) {
        const TrainingRecord *training = &winner->trainings[i];
        if (training->purpose == PURPOSE_FINAL && training->job == tag->final.job)
            return training->job >= check->first_job || present_includes(present_of(check->journal, tag), training);
    }
    return false;
}

bool final_is_due(const FinalCheck *check)
{
    return check->tag->best != check->tag->baseline && !final_is_done(check);
}

// Each winner has seeds of its own, so that both halves of a pair are trained side by side.
static int64_t final_seed(const FinalCheck *check, int index)
{
    return check->tag->protocol.seed + FIRST_FINAL_SEED + (int64_t)check->tag->best * MAX_FINAL_SEEDS + index;
}

// The baseline's or the winner's trainings on one seed, under the present conditions.
typedef struct {
    const TrainingRecord *last; // that was not cancelled, or NULL
    int tries;
    int lost; // in this run: cancelled, or made under other conditions
    bool running;
} Half;

static Half find_half(const FinalCheck *check, Present present, int number, int64_t seed)
{
    Half half = {0};
    const Experiment *experiment = &check->journal->experiments[number];
    for (int i = 0; i < experiment->training_count; i++) {
        const TrainingRecord *training = &experiment->trainings[i];
        if (training->purpose != PURPOSE_FINAL || training->seed != seed)
            continue;
        if (training->outcome == OUTCOME_CANCELLED || !present_includes(present, training)) {
            half.lost += training->job >= check->first_job;
        } else {
            half.tries++;
            half.last = training;
        }
    }
    for (int i = 0; i < check->running_count; i++)
        half.running |= check->running[i].experiment == number && check->running[i].seed == seed;
    return half;
}

static bool has_begun(Half half)
{
    return half.running || half.tries > 0;
}

// A failure stands. Only what says nothing of the plan is tried again: a kill from outside, or a slow card.
static bool wants_training(Half half)
{
    return !half.last || (half.last->slow && half.tries == 1);
}

static FinalPair pair_of(Half baseline, Half winner)
{
    FinalPair pair = {baseline.last ? baseline.last->val_bpb : 0, winner.last ? winner.last->val_bpb : 0};
    if (baseline.last && baseline.last->slow && winner.last && !winner.last->slow)
        pair.baseline = 0;
    return pair;
}

static int last_final_job(const Experiment *winner)
{
    int job = 0;
    for (int i = 0; i < winner->training_count; i++) {
        if (winner->trainings[i].purpose == PURPOSE_FINAL && winner->trainings[i].job > job)
            job = winner->trainings[i].job;
    }
    return job;
}

int final_next(FinalNext *out, const FinalCheck *check, Error *err)
{
    *out = (FinalNext){0};
    const Tag *tag = check->tag;
    Present present = present_of(check->journal, tag);
    const int numbers[] = {tag->baseline, tag->best};
    FinalPair pairs[MAX_FINAL_SEEDS];
    int count = 0;
    bool complete = true;
    for (int i = 0; i < MAX_FINAL_SEEDS; i++) {
        int64_t seed = final_seed(check, i);
        Half halves[] = {find_half(check, present, numbers[0], seed), find_half(check, present, numbers[1], seed)};
        // A seed that an earlier run began counts, even if this one asks for fewer.
        if (i >= check->seeds && !has_begun(halves[0]) && !has_begun(halves[1]))
            continue;
        pairs[count++] = pair_of(halves[0], halves[1]);
        for (int j = 0; j < 2; j++) {
            bool wanted = !halves[j].running && wants_training(halves[j]);
            complete &= !wanted && !halves[j].running;
            if (wanted && halves[j].lost >= MOST_LOST)
                return fail(err,
                            "the final check has no result, as exp%d's training on one seed was cut short or ran under "
                            "other conditions %d times; the same command goes on with it",
                            numbers[j], MOST_LOST);
            if (wanted)
                out->orders[out->count++] = (TrainingOrder){numbers[j], PURPOSE_FINAL, halves[j].lost > 0, seed};
        }
    }
    if (!complete)
        return 0;
    out->result = final_sum_up(pairs, count, review_pooled_noise(check->journal, tag));
    out->result.baseline = tag->baseline;
    out->result.winner = tag->best;
    out->result.job = last_final_job(&check->journal->experiments[tag->best]);
    return 0;
}
