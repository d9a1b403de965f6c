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
