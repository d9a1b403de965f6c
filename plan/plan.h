// A validated plan: the whole of what an experiment's source can say. See plan/dsl/ops.h for the meanings.
// Schedules, groups, parameters and nodes have ids from 1, and sit at that index; id 0 is "none".
#pragma once

#include "base/error.h"
#include "base/sha256.h"
#include "plan/table_index.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    PLAN_VERSION = 2,
    PLAN_MAX_BYTES = 4 << 20,
    PLAN_MAX_ITEMS = 4096, // parameters, and nodes
    PLAN_NAME_SIZE = 96,
    MAX_SCHEDULE_POINTS = 257,
    MAX_NODE_INPUTS = 64,
    MAX_NGRAM = 8,
    MAX_BATCH_MULTIPLE = 64,
    MAX_PHASES = 8,
    MAX_HIDDEN = 1 << 15,
    MAX_WIDTH = 4096, // of a tensor between ops
};

typedef struct PlanFormula PlanFormula; // plan/formula.h
typedef struct PlanGroup PlanGroup;     // plan/group.h

typedef enum { AXIS_TIME, AXIS_STEP } ScheduleAxis;
typedef struct {
    ScheduleAxis axis;
    int count, value_count;
    double at[MAX_SCHEDULE_POINTS], values[MAX_SCHEDULE_POINTS];
} PlanSchedule;

typedef enum { PARAM_CONSTANT, PARAM_NORMAL, PARAM_UNIFORM } ParamInit;
typedef struct {
    char name[PLAN_NAME_SIZE];
    int rows, cols, group;
    int ngram; // the order of a hashed table; else 0
    TableIndex by;
    ParamInit init;
    double init_value;
    int copy_of; // the parameter whose values it takes when its first phase starts; or 0
    // Found by the checks:
    int first_node, last_node; // that use it; 0 if only other phases do
    bool joined;               // a matmul reads it and its neighbours as one matrix
    bool is_head;              // it makes logits, and so is stored with padding
    unsigned rests;            // a bit for each earlier phase in which its optimiser's state does not move
} PlanParam;

typedef struct Op Op; // plan/op.h

// One op, and the tensor that it makes.
typedef struct {
    char name[PLAN_NAME_SIZE];
    const Op *op;
    int width;
    int x, add_to;                            // earlier nodes, or 0
    int input_count, inputs[MAX_NODE_INPUTS]; // those two and any others, as many times as it reads them
    void *attributes;                         // the op's own, its parameters among them
} PlanNode;

typedef struct Plan {
    int version, seq, vocab, depth;
    int tokens_per_step, rows; // rows of a micro-batch, which divides a step; they have the whole plan's seq
    int batch_schedule, average_schedule, clip_schedule;
    double clip;
    int recompute, fp8;
    int schedule_count, group_count, param_count, node_count;
    PlanSchedule *schedules;
    PlanGroup *groups;
    PlanParam *params;
    PlanNode *nodes; // exactly one is a scored head_loss
    int head;        // its parameter and its soft cap, which the checks copy here
    double softcap;
    // What the ops need among a micro-batch's inputs, as their checks note:
    bool reads_documents;
    int later_targets;             // how many tokens after the next
    int formula_count, operations; // the second is counted by the checks
    PlanFormula **formulas;        // from 0: all that its members point to
    int earlier_count;
    struct Plan *earlier; // from 1: the phases before this one (plan/phases.h)
    double until;         // of one of those: the progress at which it ends
    char *text;           // the JSON that it came from
    Digest hash;          // of the parsed values, so spelling and order of members do not count
} Plan;

// Parses and validates. On success the caller releases *out with plan_free.
int plan_parse(Plan **out, const char *text, size_t size, Error *err);
void plan_free(Plan *plan);

int plan_find_param(const Plan *plan, const char *name); // 0 if there is none
bool plan_averages(const Plan *plan, int param);
int64_t plan_elements(const Plan *plan, int param); // 0 for none
int64_t plan_parameters(const Plan *plan);
// As the original counts them for MFU: 6 for each weight of a matmul, and 12 * width * window for attention.
double plan_flops_per_token(const Plan *plan);
// A schedule's value; `progress` runs from 0 to 1. Schedule 0 is always 1.
double plan_schedule_at(const Plan *plan, int schedule, int64_t step, double progress);
// The tokens of one step: tokens_per_step, or with a batch_schedule a whole multiple of it.
int plan_tokens_at(const Plan *plan, int64_t step, double progress);
// The most that the gradients' norm may be, if the plan has a clip.
double plan_clip_at(const Plan *plan, int64_t step, double progress);
// The learning-rate multiplier that the progress line shows: the first group's.
double plan_rate_at(const Plan *plan, int64_t step, double progress);
