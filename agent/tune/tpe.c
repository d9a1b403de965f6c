// After Bergstra et al., "Algorithms for Hyper-Parameter Optimization" (2011), with one difference. A night has about
// a hundred trials for some forty settings, and starts from a recipe that is already good. So there is no random
// opening, and a candidate is not drawn whole: it is a good trial with some of its coordinates drawn again, many at
// first and few later.
#include "agent/tune/tpe.h"

#include "base/memory.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

// Chosen on two kinds of problem with 38 dimensions, 17 of them listed values, and 40 to 100 trials: noisy quadratics
// that start near their optimum, and a model fitted to 709 small CPU trainings, which starts far from it.
static const double GOOD_FRACTION = 0.15;
static const double FIRST_STEP = 0.16;    // of a range
static const double KERNEL_STEPS = 1.25;  // a kernel's width
static const double UNIFORM_DRAWS = 0.05; // so that every value stays within reach
static const double MOVED_DIMENSIONS = 6; // on average, late in a search
static const double HALF_MOVED_AT = 12.5; // trials; more move before, and fewer after
static const double MOST_MOVED_SHARE = 0.7;
static const double RANK_DECAY = 0.35;
static const double UNTRIED_LEVEL_CHANCE = 0.3;
enum { CANDIDATES = 16, MOST_GOOD = 25 };

size_t tpe_good_count(const Observations *seen)
{
    size_t good = (size_t)ceil(GOOD_FRACTION * (double)seen->scored);
    return good < 1 ? 1 : good > MOST_GOOD ? MOST_GOOD : good;
}

static const double *point(const Observations *seen, size_t index)
{
    return seen->points + index * seen->dimension_count;
}

// Scott's rule, by the trials that have moved a typical coordinate. A step can always reach the next level.
static double step_size(const Observations *seen, const Dimension *dimension)
{
    double per_dimension = (double)seen->count * fmin(MOVED_DIMENSIONS / (double)seen->dimension_count, 1);
    double step = FIRST_STEP * pow(1 + per_dimension, -0.2);
    return dimension->levels ? fmax(step, 0.6 / dimension->levels) : step;
}

// One kernel over all dimensions: a trial is evidence about its neighbourhood, not about each of its values alone.
static double log_kernel(const double *x, const double *centre, const double *steps, const Observations *seen)
{
    double squares = 0;
    for (size_t d = 0; d < seen->dimension_count; d++) {
        double z = (x[d] - centre[d]) / (KERNEL_STEPS * steps[d]);
        if (!isnan(z))
            squares += seen->dimensions[d].unordered ? z != 0 : z * z;
    }
    return -0.5 * squares;
}

static double log_add(double a, double b)
{
    return fmax(a, b) + log1p(exp(-fabs(a - b)));
}

// log(good density / other density), up to a constant. A trial weighs more the further its rank is from the split.
static double log_ratio(const double *x, const double *steps, const Observations *seen)
{
    size_t count = tpe_good_count(seen);
    double good = -INFINITY, other = -INFINITY;
    for (size_t i = 0; i < count; i++)
        good = log_add(good, log((double)(count - i)) + log_kernel(x, point(seen, i), steps, seen));
    for (size_t i = count; i < seen->count; i++)
        other = log_add(other, log((double)(i - count + 1)) + log_kernel(x, point(seen, i), steps, seen));
    return count < seen->count ? good - other : 0;
}

// Each rank is less likely than the one before.
static size_t draw_good(const Observations *seen, Random *random)
{
    size_t rank = 0;
    while (random_uniform(random) < RANK_DECAY)
        rank++;
    return rank % tpe_good_count(seen);
}

static double draw_coordinate(size_t d, const Observations *seen, Random *random)
{
    const Dimension *dimension = &seen->dimensions[d];
    double centre = point(seen, random_below(random, tpe_good_count(seen)))[d], x = centre;
    if (isnan(centre) || random_uniform(random) < (dimension->unordered ? 0.5 : UNIFORM_DRAWS))
        x = random_uniform(random);
    else if (!dimension->unordered)
        x += step_size(seen, dimension) * random_normal(random);
    // Clamping lets a range's very end be tried, which is often where the best value lies.
    x = fmin(fmax(x, 0), 1);
    return dimension->levels ? (fmin(floor(x * dimension->levels), dimension->levels - 1) + 0.5) / dimension->levels
                             : x;
}

static bool same_coordinate(double a, double b)
{
    return fabs(a - b) < 1e-9 || (isnan(a) && isnan(b));
}

static bool was_seen(const double *candidate, const Observations *seen)
{
    for (size_t i = 0; i < seen->count; i++) {
        size_t d = 0;
        while (d < seen->dimension_count && same_coordinate(candidate[d], point(seen, i)[d]))
            d++;
        if (d == seen->dimension_count)
            return true;
    }
    return false;
}

static double draw_neighbour(double x, const Dimension *dimension, Random *random)
{
    int last = dimension->levels - 1, level = (int)fmin(fmax(x * dimension->levels, 0), last);
    if (dimension->unordered)
        level = (level + 1 + (int)random_below(random, (uint64_t)last)) % dimension->levels;
    else
        level += level == 0 || (level < last && random_below(random, 2)) ? 1 : -1;
    return (level + 0.5) / dimension->levels;
}

// Small steps around the good trials seldom leave a level, so a switch that starts off could stay off all night. A
// neighbouring level therefore gets a chance of its own, which fades as trials use it. Returns NAN if it is not taken.
static double draw_little_tried(size_t d, size_t anchor, const Observations *seen, Random *random)
{
    if (seen->dimensions[d].levels < 2 || isnan(point(seen, anchor)[d]))
        return NAN;
    double x = draw_neighbour(point(seen, anchor)[d], &seen->dimensions[d], random), trials = 0;
    for (size_t i = 0; i < seen->count; i++)
        trials += same_coordinate(point(seen, i)[d], x);
    return random_uniform(random) < UNTRIED_LEVEL_CHANCE / pow(1 + trials, 2) ? x : NAN;
}

static void draw_candidate(double *candidate, size_t anchor, const Observations *seen, Random *random)
{
    size_t count = seen->dimension_count;
    assert(count > 0);
    size_t certain = random_below(random, count);
    double early_chance = HALF_MOVED_AT / (HALF_MOVED_AT + (double)seen->count);
    double chance = fmin(fmax(early_chance, (MOVED_DIMENSIONS - 1) / (double)count), MOST_MOVED_SHARE);
    for (size_t d = 0; d < count; d++) {
        bool moves = d == certain || random_uniform(random) < chance;
        candidate[d] = moves ? draw_coordinate(d, seen, random) : point(seen, anchor)[d];
        double little_tried = draw_little_tried(d, anchor, seen, random);
        if (!isnan(little_tried))
            candidate[d] = little_tried;
    }
}

size_t tpe_suggest(double *moves, const Observations *seen, Random *random)
{
    size_t anchor = draw_good(seen, random);
    double *candidate = xcalloc(seen->dimension_count, sizeof *candidate), best = -INFINITY;
    double *steps = xcalloc(seen->dimension_count, sizeof *steps);
    for (size_t d = 0; d < seen->dimension_count; d++)
        steps[d] = step_size(seen, &seen->dimensions[d]);
    for (int i = 0; i < CANDIDATES; i++) {
        draw_candidate(candidate, anchor, seen, random);
        double ratio = was_seen(candidate, seen) ? -INFINITY : log_ratio(candidate, steps, seen);
        if (ratio >= best) {
            best = ratio;
            memcpy(moves, candidate, seen->dimension_count * sizeof *moves);
        }
    }
    for (size_t d = 0; d < seen->dimension_count; d++)
        if (same_coordinate(moves[d], point(seen, anchor)[d]))
            moves[d] = NAN;
    free(steps);
    free(candidate);
    return anchor;
}
