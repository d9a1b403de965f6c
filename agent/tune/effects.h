// What each setting is worth near the best: a Gaussian process that is a sum of one curve for each setting. Each curve
// has a scale of its own, learned from the trials, so that the few settings that matter stand out from the many.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum {
    AXIS_SMOOTH,    // any position
    AXIS_LEVELS,    // whole positions, in an order
    AXIS_UNORDERED, // whole positions, of which neighbours are no more alike than others
} AxisKind;

// A setting. Positions are counted in steps from the best's value, which is at 0.
typedef struct {
    AxisKind kind;
    double low, high;
    double weight; // what a step is expected to change, against 1 for a usual setting
} Axis;

typedef struct {
    double *at;    // [axis_count]
    double loss;   // the score less the best's, as a part of the best's
    bool is_bound; // it was stopped or it crashed: the loss is at least this
    int era;       // how many kept changes that no axis describes lie between it and the best
} Observation;

typedef struct {
    Axis *axes;
    size_t axis_count;
    Observation *seen; // the best is one of them
    size_t count;
    double noise; // between seeds, as a part of the score; 0 if unknown
} Survey;

typedef struct {
    size_t axis;
    double to;
} Move;

// Release with effects_free. The survey must outlive it.
typedef struct {
    const Survey *survey;
    double *scales;  // [axis_count]
    double *inverse; // [count][count], of the observations' covariance
    double *weights; // [count]
    double jitter;   // of a score on the protocol's seed
} Effects;

Effects effects_fit(const Survey *survey);
void effects_free(Effects *effects);

// The loss that a move is expected to add to the best's; negative is a gain.
double effects_mean(const Effects *effects, Move move);
double effects_covariance(const Effects *effects, Move a, Move b);
