#include "agent/tune/effects.h"

#include "base/memory.h"
#include "base/statistics.h"

#include <math.h>
#include <stdlib.h>

// In units of an axis's scale. The start is taken to be tuned, so a move in either direction is expected to lose a bit.
static const double BOWL = 0.3, BOWL_SPREAD = 0.35, LEVEL_COST = 0.1;
static const double FIRST_SCALE = 0.002;  // of a usual setting, until trials tell
static const double SCALE_FIRMNESS = 0.7; // how many trials the usual scale counts for, against a setting's own
static const double SAME_SEED = 0.25;     // the jitter expected on one seed, as a part of the noise between seeds
static const double INTERPLAY = 0.12;     // what the sum misses of a trial, as a part of its moves' size
static const double ERA_LIKENESS = 0.75;  // the correlation of a curve before and after a kept edit of the code
enum { ROUNDS = 8 };

static double prior_mean(const Axis *axis, double at)
{
    if (axis->kind == AXIS_SMOOTH)
        return BOWL * at * at;
    return LEVEL_COST * (axis->kind == AXIS_LEVELS ? fabs(at) : at != 0);
}

// A smooth axis has a parabola. Levels have a slope, and a jump from each to the next.
static double prior_covariance(const Axis *axis, double a, double b)
{
    double product = a * b;
    if (product == 0)
        return 0;
    if (axis->kind == AXIS_SMOOTH)
        return product + BOWL_SPREAD * BOWL_SPREAD * product * product;
    if (axis->kind == AXIS_LEVELS)
        return 0.3 * product + (product > 0 ? 0.7 * fmin(fabs(a), fabs(b)) : 0);
    return a == b ? 1 : 0.3;
}

static double likeness(int era, int other)
{
    return era == other ? 1 : pow(ERA_LIKENESS, abs(era - other));
}

// In place, by Gauss-Jordan elimination, which needs no pivoting for a positive definite matrix.
static void invert(double *matrix, size_t n)
{
    for (size_t k = 0; k < n; k++) {
        double *pivot_row = matrix + k * n, pivot = pivot_row[k];
        pivot_row[k] = 1;
        for (size_t j = 0; j < n; j++)
            pivot_row[j] /= pivot;
        for (double *row = matrix; row < matrix + n * n; row += n) {
            if (row == pivot_row)
                continue;
            double factor = row[k];
            row[k] = 0;
            for (size_t j = 0; j < n; j++)
                row[j] -= factor * pivot_row[j];
        }
    }
}

// From the median loss for each step moved, which a few wild trials do not sway.
static double usual_scale(const Survey *survey)
{
    double *sizes = xcalloc(survey->count + 1, sizeof *sizes);
    size_t count = 0;
    sizes[count++] = fmax(FIRST_SCALE, survey->noise / 2);
    for (const Observation *seen = survey->seen; seen < survey->seen + survey->count; seen++) {
        double variance = 0;
        for (size_t d = 0; d < survey->axis_count; d++)
            variance += pow(survey->axes[d].weight, 2) * prior_covariance(&survey->axes[d], seen->at[d], seen->at[d]);
        if (variance > 0 && !seen->is_bound)
            sizes[count++] = fabs(seen->loss) / sqrt(variance);
    }
    qsort(sizes, count, sizeof *sizes, compare_numbers);
    double median = fmax(sizes[count / 2], FIRST_SCALE / 20);
    free(sizes);
    return 1.5 * median;
}

static void solve(Effects *effects, const double *losses, double usual)
{
    const Survey *survey = effects->survey;
    size_t n = survey->count;
    double *residuals = xcalloc(n, sizeof *residuals);
    for (size_t i = 0; i < n; i++) {
        const Observation *a = &survey->seen[i];
        double sum = 0, moved = 0;
        residuals[i] = losses[i];
        for (size_t j = 0; j <= i; j++) {
            const Observation *b = &survey->seen[j];
            sum = 0;
            for (size_t d = 0; d < survey->axis_count; d++)
                if (a->at[d] != 0)
                    sum += pow(effects->scales[d], 2) * prior_covariance(&survey->axes[d], a->at[d], b->at[d]);
            // Each era's level is free, so neither an edit's gain nor the best's luck is put down to a setting.
            double level = a->era == b->era ? 100 * usual * usual : 0;
            effects->inverse[i * n + j] = effects->inverse[j * n + i] = sum * likeness(a->era, b->era) + level;
        }
        for (size_t d = 0; d < survey->axis_count; d++) {
            residuals[i] -= effects->scales[d] * prior_mean(&survey->axes[d], a->at[d]);
            moved += a->at[d] != 0;
        }
        double missed = INTERPLAY * INTERPLAY * sum * fmax(moved - 1, 0) / 2;
        effects->inverse[i * n + i] += pow(effects->jitter, 2) + missed + (a->is_bound ? pow(a->loss / 3, 2) : 0);
    }
    invert(effects->inverse, n);
    for (size_t i = 0; i < n; i++) {
        effects->weights[i] = 0;
        for (size_t j = 0; j < n; j++)
            effects->weights[i] += effects->inverse[i * n + j] * residuals[j];
    }
    free(residuals);
}

// MacKay's update of a deviation, drawn towards `usual`. With w the weights and C the part's covariance at a deviation
// of 1, `fit` is w'Cw and `room` is the trace of the inverse times C.
static double rescale(double deviation, double fit, double room, double usual, double firmness)
{
    double variance = deviation * deviation;
    return sqrt((firmness * usual * usual + variance * variance * fmax(fit, 0)) /
                (firmness + variance * fmax(room, 0)));
}

static void learn_scale(Effects *effects, size_t d, double usual)
{
    const Survey *survey = effects->survey;
    const Observation *seen = survey->seen;
    double fit = 0, room = 0;
    for (size_t i = 0; i < survey->count; i++) {
        for (size_t j = 0; j < survey->count && seen[i].at[d] != 0; j++) {
            double covariance =
                prior_covariance(&survey->axes[d], seen[i].at[d], seen[j].at[d]) * likeness(seen[i].era, seen[j].era);
            fit += effects->weights[i] * covariance * effects->weights[j];
            room += effects->inverse[i * survey->count + j] * covariance;
        }
    }
    effects->scales[d] = rescale(effects->scales[d], fit, room, usual * survey->axes[d].weight, SCALE_FIRMNESS);
}

Effects effects_fit(const Survey *survey)
{
    size_t n = survey->count;
    double usual = usual_scale(survey), usual_jitter = fmax(SAME_SEED * survey->noise, 0.1 * usual);
    Effects effects = {survey, xcalloc(survey->axis_count, sizeof(double)), xcalloc(n * n, sizeof(double)),
                       xcalloc(n, sizeof(double)), usual_jitter};
    double *losses = xcalloc(n, sizeof *losses);
    for (size_t d = 0; d < survey->axis_count; d++)
        effects.scales[d] = usual * survey->axes[d].weight;
    for (size_t i = 0; i < n; i++)
        losses[i] = survey->seen[i].loss;
    for (int round = 0; round < ROUNDS; round++) {
        solve(&effects, losses, usual);
        for (size_t d = 0; d < survey->axis_count; d++)
            learn_scale(&effects, d, usual);
        double fit = 0, room = 0;
        for (size_t i = 0; i < n; i++) {
            double own = effects.inverse[i * n + i];
            fit += pow(effects.weights[i], 2);
            room += own;
            // A bound gives way to a larger loss that the other trials predict for it.
            if (survey->seen[i].is_bound)
                losses[i] = fmax(survey->seen[i].loss, losses[i] - effects.weights[i] / own);
        }
        effects.jitter = rescale(effects.jitter, fit, room, usual_jitter, 2);
    }
    solve(&effects, losses, usual);
    free(losses);
    return effects;
}

void effects_free(Effects *effects)
{
    free(effects->scales);
    free(effects->inverse);
    free(effects->weights);
    *effects = (Effects){0};
}

static double covariance_with(const Effects *effects, Move move, size_t observation)
{
    const Observation *seen = &effects->survey->seen[observation];
    return pow(effects->scales[move.axis], 2) * likeness(0, seen->era) *
           prior_covariance(&effects->survey->axes[move.axis], move.to, seen->at[move.axis]);
}

double effects_mean(const Effects *effects, Move move)
{
    double mean = effects->scales[move.axis] * prior_mean(&effects->survey->axes[move.axis], move.to);
    for (size_t i = 0; i < effects->survey->count; i++)
        mean += covariance_with(effects, move, i) * effects->weights[i];
    return mean;
}

double effects_covariance(const Effects *effects, Move a, Move b)
{
    const Survey *survey = effects->survey;
    double covariance = 0;
    if (a.axis == b.axis)
        covariance = pow(effects->scales[a.axis], 2) * prior_covariance(&survey->axes[a.axis], a.to, b.to);
    double *of_b = xcalloc(survey->count, sizeof *of_b);
    for (size_t i = 0; i < survey->count; i++)
        of_b[i] = covariance_with(effects, b, i);
    for (size_t i = 0; i < survey->count; i++) {
        double of_a = covariance_with(effects, a, i);
        for (size_t j = 0; j < survey->count && of_a != 0; j++)
            covariance -= of_a * effects->inverse[i * survey->count + j] * of_b[j];
    }
    free(of_b);
    return covariance;
}
