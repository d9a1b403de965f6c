#include "agent/loop/limits.h"

#include <math.h>
#include <stddef.h>

const char ENDING_HOURS[] = "reached --max-hours";

double limits_seconds_left(Limits limits)
{
    return limits.max_hours > 0 ? 3600 * limits.max_hours - limits.seconds : INFINITY;
}

// What a new experiment must leave time for: itself, a confirmation, and the final check, but never half the night.
// Ablations get up to a tenth of it.
static double reserve_seconds(Limits limits)
{
    double final_rounds = ceil(2.0 * limits.final_seeds / limits.slots), each = limits.training_seconds;
    double ablations = fmin(ceil((double)limits.ablations / limits.slots) * each, 360 * limits.max_hours);
    return fmax(each, fmin((3 + final_rounds) * each + ablations, 1800 * limits.max_hours));
}

const char *limits_reached(Limits limits)
{
    if (limits.max > 0 && limits.experiments >= limits.max)
        return "reached --max";
    if (limits_seconds_left(limits) < reserve_seconds(limits))
        return ENDING_HOURS;
    bool spent = limits.max_dollars > 0 && limits.dollars >= limits.max_dollars;
    return spent && !limits.paid_ahead ? "reached --max-dollars" : NULL;
}

int limits_final_seeds(Limits limits)
{
    double fitting = floor(limits_seconds_left(limits) / fmax(limits.training_seconds, 1e-3)) * limits.slots / 2;
    return fitting < 2 ? 0 : (int)fmin(limits.final_seeds, fitting);
}
