#include "kernels/race.h"

#include "base/statistics.h"

#include <math.h>

enum { PAIRS = 16, HOPELESS_PAIRS = 4 };
#define SURENESS 0.999

void race_add(Race *race, double before, double after)
{
    race->pairs++;
    race->pairs_won += after < before;
    race->before += before;
    race->after += after;
    race->squares += pow(before - after, 2);
}

bool race_is_over(const Race *race)
{
    return race->pairs >= (race->pairs_won ? PAIRS : HOPELESS_PAIRS);
}

RaceResult race_result(const Race *race)
{
    int count = race->pairs;
    double gain = (race->before - race->after) / count;
    double error = sqrt(fmax(race->squares / count - gain * gain, 0) / (count - 1));
    return (RaceResult){race->before / count, race->after / count, error,
                        gain > student_quantile(SURENESS, count - 1) * error};
}
