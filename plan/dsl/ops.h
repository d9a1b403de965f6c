// Everything that model.c can say. Calls describe the model; nothing is computed here, and the backward pass is
// derived. A Tensor is [tokens, channels]. Every op is causal. Options that are left out are 0.
// Widths are multiples of 8, and fastest as multiples of 128. Every tensor must lead to the loss.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <string.h>

typedef struct Model Model;
typedef struct {
    int id, width;
} Tensor;
typedef struct {
    int id;
} Param;
typedef struct {
    int id;
} Group;
typedef struct {
    int id;
} Schedule;

// model.c defines this.
void build(Model *m);
// Stops with this message unless the condition holds.
#define require(condition, ...) ((condition) ? (void)0 : refuse(__VA_ARGS__))
void refuse(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));

// ---- The protocol, which is the user's ----

int sequence_length(const Model *m);
int vocabulary_size(const Model *m);

// ---- Schedules: multipliers or values over the run. Where one is left out, the multiplier is 1. ----

typedef enum { BY_TIME, BY_STEP } Axis; // time runs from 0 to 1 over the budget
typedef struct {
    double at, value;
} Point;
// Straight lines between the points, level outside them:  schedule(m, BY_TIME, {0.5, 1}, {1, 0})
#define schedule(m, axis, ...) \
    schedule_points(m, axis, (Point[]){__VA_ARGS__}, sizeof((Point[]){__VA_ARGS__}) / sizeof(Point))
Schedule schedule_points(Model *m, Axis axis, const Point *points, int count);
// Any curve over time, such as a cosine.
Schedule schedule_curve(Model *m, double (*value)(double time));

// ---- The run ----

typedef struct {
    long tokens_per_step;    // a multiple of the sequence length
    int max_rows;            // a micro-batch has the most rows, up to this, that divide tokens_per_step
    int depth;               // only reported
    Schedule batch_schedule; // multiplies tokens_per_step; from 1 to 64, and rounded to a whole number
    double clip;             // the most that the norm of all gradients may be, not counting n-gram tables; 0 is any
    // If given, the model is scored and saved as an average of its weights, n-gram tables aside. After each step,
    // average = keep * average + (1 - keep) * weights, where keep is this schedule's value.
    Schedule average;
    bool recompute; // the backward pass makes qkv and the MLPs' hidden layers again: less memory, more time
    bool fp8;       // train plain RELU2 MLPs and the head in FP8, where sizes are multiples of 16; Hopper cards only
} Training;
void training(Model *m, Training options);

// ---- Parameters ----

typedef enum { INIT_CONSTANT, INIT_NORMAL, INIT_UNIFORM } InitKind;
typedef struct {
    InitKind kind;
    double value;
} Init;
#define constant(value) ((Init){INIT_CONSTANT, value})
#define normal(deviation) ((Init){INIT_NORMAL, deviation})
#define uniform(bound) ((Init){INIT_UNIFORM, bound})

typedef struct {
    Group group;
    Init init;
} Weights;

// Prefixes the names of what follows; "" for none. A parameter is seeded from its name, and the same name is the
// same parameter, so entering a scope again reuses its layer. It must have the same shape, group and init each time.
void scope(Model *m, const char *format, ...);
Param scalar(Model *m, const char *name, Weights weights);
Param vector(Model *m, const char *name, int width, Weights weights); // one value for each channel
Param table(Model *m, const char *name, int width, Weights weights);  // one row for each token

// clang-format off
#include "formulas.h"
#include "optimisers.h"

// ---- Ops. `name` tells two of a kind apart within a scope. `add_to` is added to the result at no cost. ----

#include "tables.h"
#include "channels.h"
#include "layers.h"
#include "attention.h"
#include "losses.h"
// clang-format on
