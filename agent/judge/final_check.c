#include "agent/judge/final_check.h"

#include <math.h>

// `own` is what the pairs say of the noise. It is pooled with the night's, but the winner or the held-out rows may be
// noisier than the search was. So a larger spread of their own is believed, and one too large for chance stands alone.
static Noise noise_to_use(Noise night, Noise own)
{
    Noise pooled = {night.squares + own.squares, night.freedom + own.freedom};
    if (night.freedom == 0 || own.freedom == 0)
        return pooled;
    double own_variance = own.squares / own.freedom, ratio = pow(student_quantile(0.975, night.freedom), 2);
    if (own_variance > ratio * night.squares / night.freedom)
        return own;
    pooled.squares = fmax(pooled.squares, own_variance * pooled.freedom);
    return pooled;
}

FinalResult final_sum_up(const FinalPair *pairs, int count, Noise night)
{
    FinalResult result = {.seeds = count};
    Moments baseline = {0}, winner = {0}, gains = {0};
    for (const FinalPair *pair = pairs; pair < pairs + count; pair++) {
        result.baseline_failures += pair->baseline == 0;
        result.winner_failures += pair->winner == 0;
        if (pair->baseline > 0 && pair->winner > 0) {
            moments_add(&baseline, pair->baseline);
            moments_add(&winner, pair->winner);
            moments_add(&gains, pair->baseline - pair->winner);
        }
    }
    // The seeds that a winner survived would flatter it. Those that the baseline survived flatter only the baseline.
    if (result.winner_failures > 0 || gains.count == 0)
        return result;
    // A difference of two trainings has twice the variance of one.
    Noise noise = noise_to_use(night, (Noise){gains.squares / 2, gains.count - 1});
    if (noise.freedom == 0)
        return result;
    result.freedom = noise.freedom;
    result.noise = fmax(sqrt(noise.squares / noise.freedom), SMALLEST_NOISE);
    result.standard_error = result.noise * sqrt(2.0 / gains.count);
    result.baseline_bpb = baseline.mean;
    result.winner_bpb = winner.mean;
    result.gain = gains.mean;
    double reach = student_quantile(0.975, noise.freedom) * result.standard_error;
    result.low = gains.mean - reach;
    result.high = gains.mean + reach;
    return result;
}

void final_describe(Buffer *out, const FinalResult *final)
{
    int pairs = final->seeds - final->baseline_failures;
    if (final->high > final->low)
        buffer_printf(out, "held-out gain: %.6f (95%% interval %.6f to %.6f, %d seed%s): %s", final->gain, final->low,
                      final->high, pairs, pairs == 1 ? "" : "s", final->low > 0 ? "confirmed" : "not confirmed");
    else
        buffer_puts(out, "held-out gain: not confirmed");
    if (final->winner_failures > 0)
        buffer_printf(out, "; the winner failed on %d of %d seeds", final->winner_failures, final->seeds);
    if (final->baseline_failures > 0)
        buffer_printf(out, "; the baseline failed or ran slowly on %d of %d seeds", final->baseline_failures,
                      final->seeds);
}

// ---- Its trainings ----

enum { FIRST_FINAL_SEED = 1000000 }; // above those of the search, which go by the job's number
enum { MOST_LOST = 4 };

// A check that was made under other conditions is made again.
bool final_is_due(const FinalCheck *check)
{
    const Tag *tag = check->tag;
    if (tag->best == tag->baseline)
        return false;
    if (tag->final.seeds == 0 || tag->final.winner != tag->best)
        return true;
    const Experiment *winner = &check->journal->experiments[tag->best];
    for (int i = 0; i < winner->training_count; i++) {
        const TrainingRecord *training = &winner->trainings[i];
        if (training->purpose == PURPOSE_FINAL && training->job == tag->final.job)
            return training->job < check->first_job && !present_includes(present_of(check->journal, tag), training);
    }
    return true;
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
