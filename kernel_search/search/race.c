#include "kernel_search/search/race.h"

enum { PAIRS = 16, HOPELESS_PAIRS = 4 };
#define SURENESS 0.999

void race_add(Race *race, double before, double after)
{
    race->pairs_won += after < before;
    moments_add(&race->before, before);
    moments_add(&race->gains, before - after);
}

bool race_is_over(const Race *race)
{
    return race->gains.count >= (race->pairs_won ? PAIRS : HOPELESS_PAIRS);
}

RaceResult race_result(const Race *race)
{
    double gain = race->gains.mean, error = moments_error(race->gains);
    return (RaceResult){race->before.mean, race->before.mean - gain, error,
                        gain > student_quantile(SURENESS, race->gains.count - 1) * error};
}
