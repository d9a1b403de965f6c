// A validated plan: the whole of what an experiment's source can say. See plan/dsl/ops.h for the meanings.
// Schedules, groups, parameters and nodes have ids from 1, and sit at that index; id 0 is "none".
#pragma once

#include "backends/kernels.h"
#include "base/error.h"
#include "base/sha256.h"

#include <stddef.h>

enum {
    PLAN_VERSION = 1,
    PLAN_MAX_BYTES = 4 << 20,
    PLAN_NAME_SIZE = 96,
    MAX_SCHEDULE_POINTS = 257,
    MAX_MUON_STEPS = 12,
    MAX_VALUE_TABLES = 4,
    MAX_HEAD_DIM = 128,
    MAX_NGRAM = 8,
    MAX_BATCH_MULTIPLE = 64,
    MAX_WIDTH = 4096, // of a tensor between ops
};

typedef enum { AXIS_TIME, AXIS_STEP } ScheduleAxis;
typedef struct {
    ScheduleAxis axis;
    int count, value_count;
    double at[MAX_SCHEDULE_POINTS], values[MAX_SCHEDULE_POINTS];
} PlanSchedule;

typedef enum { OPTIMISER_ADAMW, OPTIMISER_MUON, OPTIMISER_ROW_RMSPROP } OptimiserKind;
typedef struct {
    char name[PLAN_NAME_SIZE];
    OptimiserKind optimiser;
    double lr, beta1, beta2, eps, decay;
    int lr_schedule, decay_schedule, momentum_schedule;
    int coefficient_count;
    double coefficients[3 * MAX_MUON_STEPS];
} PlanGroup;

typedef enum { PARAM_CONSTANT, PARAM_NORMAL, PARAM_UNIFORM } ParamInit;
typedef struct {
    char name[PLAN_NAME_SIZE];
    int rows, cols, group;
    int ngram; // the order of a hashed table; else 0
    ParamInit init;
    double init_value;
    int first_node; // the first that uses it; found by the checks
} PlanParam;

typedef enum {
    OP_EMBED,
    OP_NORM,
    OP_MIX,
    OP_LINEAR,
    OP_MLP,
    OP_ATTENTION,
    OP_HEAD_LOSS,
    OP_SCALE,    // gate, shift, times and norm_times
    OP_ACTIVATE, // unary and mul
    OP_COUNT
} OpKind;

typedef struct {
    int x, weight;
    double scale;
} PlanTerm;

typedef struct {
    int table, gate;
} PlanValueTable;

// One op, and the tensor that it makes. Members that an op has no use for are 0.
typedef struct {
    char name[PLAN_NAME_SIZE];
    OpKind op;
    int width;
    int x, add_to, other;      // earlier nodes; `other` is a gate's input or mul's second
    int weight, out_weight;    // parameters; attention's weight is q, and k and v have the next two ids
    int gate, gain, sharpness; // parameters too; attention's gate is that on its result
    int shift, normalise;
    ActivationKind activation;
    int gated; // an MLP's second matrix has the id after its weight
    int term_count;
    PlanTerm terms[MAX_MIX_TERMS];
    int heads, kv_heads, head_dim, window, qk_norm, rope_channels, key_offset;
    double rope_base, qk_scale;
    int value_count;
    PlanValueTable values[MAX_VALUE_TABLES];
    double softcap;
} PlanNode;

typedef struct Plan {
    int version, seq, vocab, depth;
    int tokens_per_step, rows; // rows of a micro-batch, which divides a step
    int batch_schedule, average_schedule;
    double clip;
    int recompute, fp8;
    int schedule_count, group_count, param_count, node_count;
    PlanSchedule *schedules;
    PlanGroup *groups;
    PlanParam *params;
    PlanNode *nodes; // the last is the only head_loss
    char *text;      // the JSON that it came from
    Digest hash;     // of the parsed values, so spelling and order of members do not count
} Plan;

// Parses and validates. On success the caller releases *out with plan_free.
int plan_parse(Plan **out, const char *text, size_t size, Error *err);
void plan_free(Plan *plan);

int plan_find_param(const Plan *plan, const char *name); // 0 if there is none
bool plan_averages(const Plan *plan, int param);
int64_t plan_parameters(const Plan *plan);
// As the original counts them for MFU: 6 for each weight of a matmul, and 12 * width * window for attention.
double plan_flops_per_token(const Plan *plan);
// A schedule's value; `progress` runs from 0 to 1. Schedule 0 is always 1.
double plan_schedule_at(const Plan *plan, int schedule, int64_t step, double progress);
// The tokens of one step: tokens_per_step, or with a batch_schedule a whole multiple of it.
int plan_tokens_at(const Plan *plan, int64_t step, double progress);
// The learning-rate multiplier that the progress line shows: the first group's.
double plan_rate_at(const Plan *plan, int64_t step, double progress);

// Whether attention changes queries or keys after their norm.
bool plan_adjusts_heads(const PlanNode *node);
// The nodes that a node reads, as many times as it reads them. Returns their number.
enum { MAX_NODE_INPUTS = MAX_MIX_TERMS + 3 };
int plan_node_inputs(const PlanNode *node, int inputs[MAX_NODE_INPUTS]);
