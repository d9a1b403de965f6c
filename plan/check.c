#include "plan/check.h"

#include "backends/kernels.h"
#include "base/memory.h"
#include "plan/group.h"
#include "plan/op.h"
#include "plan/phases.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { MAX_MICRO_BATCH_TOKENS = 1 << 22, MAX_STEP_TOKENS = 1 << 26 };

static int check_schedule(const PlanSchedule *schedule, Error *err)
{
    if (schedule->count < 1 || schedule->count != schedule->value_count)
        return fail(err, "it has %d places and %d values; it needs one of each or more", schedule->count,
                    schedule->value_count);
    for (int i = 0; i < schedule->count; i++) {
        if (i > 0 && schedule->at[i] < schedule->at[i - 1] - 1e-9)
            return fail(err,
                        "the point at %g follows the one at %g; put them in order (do warm-up and warm-down overlap?)",
                        schedule->at[i], schedule->at[i - 1]);
    }
    return 0;
}

static int check_shape(const Checker *c, const char *role, int id, int rows, int cols)
{
    if (id < 1 || id > c->plan->param_count)
        return fail(c->err, "its %s is missing", role);
    const PlanParam *param = &c->plan->params[id];
    rows = rows == ANY ? param->rows : rows;
    cols = cols == ANY ? param->cols : cols;
    if (param->rows != rows || param->cols != cols)
        return fail(c->err, "its %s, %s, is [%d, %d]; it must be [%d, %d]", role, param->name, param->rows, param->cols,
                    rows, cols);
    if (!param->first_node)
        c->plan->params[id].first_node = c->id;
    c->plan->params[id].last_node = c->id;
    return 0;
}

static bool is_ngram_table(const Plan *plan, int id)
{
    return id <= plan->param_count && plan->params[id].ngram;
}

int check_weight(const Checker *c, const char *role, int id, int rows, int cols)
{
    if (is_ngram_table(c->plan, id))
        return fail(c->err, "its %s, %s, is an n-gram table, which only embed() and value tables can read", role,
                    c->plan->params[id].name);
    return check_shape(c, role, id, rows, cols);
}

int check_table(const Checker *c, const char *role, int id, int cols)
{
    const PlanParam *table = &c->plan->params[id <= c->plan->param_count ? id : 0];
    int hashes = table->by.more_hashes + 1;
    if (hashes > 1 && cols != ANY && table->cols * hashes != cols)
        return fail(c->err, "its %s, %s, has width %d; it must have %d", role, table->name, table->cols * hashes, cols);
    return check_shape(c, role, id, table->ngram || table->by.index ? ANY : c->plan->vocab, hashes > 1 ? ANY : cols);
}

void check_join(const Checker *c, int first, int count)
{
    for (int id = first; id < first + count; id++)
        c->plan->params[id].joined = true;
}

int check_gate(const Checker *c, int id, int groups, int input_width)
{
    if (check_weight(c, "gate", id, groups, ANY) < 0)
        return -1;
    int inputs = c->plan->params[id].cols;
    if (inputs % 8 || inputs > MAX_GATE_INPUTS || inputs > input_width)
        return fail(c->err, "a gate has %d inputs; use a multiple of 8 up to %d and to its input's width, %d", inputs,
                    MAX_GATE_INPUTS, input_width);
    return 0;
}

int check_input(const Checker *c, const char *role, int id, int width)
{
    if (id < 1 || id >= c->id)
        return fail(c->err, "its %s is not a tensor made before it", role);
    const PlanNode *input = &c->plan->nodes[id];
    if (input->op->narrow)
        return fail(c->err, "its %s, %s, is from gates(), which only a formula can read", role, input->name);
    if (width != ANY && input->width != width)
        return fail(c->err, "its %s, %s, has width %d; it must have %d", role, input->name, input->width, width);
    return 0;
}

static int check_node(const Checker *c, const PlanNode *node)
{
    const Op *op = node->op;
    if ((node->x && !op->reads_x) || (node->add_to && !op->can_add))
        return fail(c->err, "it has an input that its op does not take");
    if (op->is_loss && node->width)
        return fail(c->err, "it has width %d, but a loss makes no tensor", node->width);
    if (!op->is_loss && !op->narrow && (node->width < 8 || node->width % 8))
        return fail(c->err, "width %d is not supported; use a multiple of 8, best of 128", node->width);
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] < c->id && c->plan->nodes[node->inputs[i]].op->is_loss)
            return fail(c->err, "it reads %s, but a loss makes no tensor", c->plan->nodes[node->inputs[i]].name);
    if ((op->reads_x && check_input(c, "input", node->x, op->keeps_width ? node->width : ANY) < 0) ||
        (node->add_to && check_input(c, "add_to", node->add_to, node->width) < 0) ||
        (op->check && op->check(c, node) < 0))
        return -1;
    return 0;
}

// Unused parts would cost time, and make equal experiments look different.
static int check_nodes(Plan *plan, bool *used_nodes, Error *err)
{
    for (int id = 1; id <= plan->node_count; id++) {
        const PlanNode *node = &plan->nodes[id];
        if (check_node(&(Checker){plan, id, err}, node) < 0)
            return fail_within(err, "%s", node->name);
        for (int i = 0; i < node->input_count; i++)
            used_nodes[node->inputs[i]] = true;
    }
    if (!plan->head)
        return fail(err, "nothing is scored: a model has one head_loss");
    for (int id = 1; id <= plan->node_count; id++)
        if (!used_nodes[id] && !plan->nodes[id].op->is_loss)
            return fail(err, "%s: its result is never used; use it or remove it", plan->nodes[id].name);
    return 0;
}

static int check_range(const Plan *plan, const char *name, int id, double low, double high, Error *err)
{
    if (id > plan->schedule_count)
        return fail(err, "its %s is a schedule that does not exist", name);
    const PlanSchedule *schedule = &plan->schedules[id];
    for (int i = 0; i < schedule->count; i++)
        if (schedule->values[i] < low || schedule->values[i] > high)
            return fail(err, "its %s is %g at %g; use %g to %g", name, schedule->values[i], schedule->at[i], low, high);
    return 0;
}

// What each phase has of its own. `seq` is the whole plan's.
static int check_phase(Plan *plan, int seq, Error *err)
{
    int64_t micro_batch = (int64_t)plan->rows * seq;
    if (micro_batch > MAX_MICRO_BATCH_TOKENS || plan->tokens_per_step % micro_batch)
        return fail(err, "a micro-batch of %d rows of %d tokens must divide the step's %d tokens, and hold at most %d",
                    plan->rows, seq, plan->tokens_per_step, MAX_MICRO_BATCH_TOKENS);
    if (plan->node_count < 1)
        return fail(err, "the model is empty; it needs at least embed and head_loss");
    int most = MIN(MAX_BATCH_MULTIPLE, MAX_STEP_TOKENS / plan->tokens_per_step);
    if (check_range(plan, "batch_schedule", plan->batch_schedule, 1, most, err) < 0 ||
        check_range(plan, "clip_schedule", plan->clip_schedule, 1e-9, 1e9, err) < 0 ||
        check_range(plan, "average", plan->average_schedule, 0, 0.99999, err) < 0)
        return fail_within(err, "training");
    if (plan->clip_schedule && plan->clip == 0)
        return fail(err, "training: its clip_schedule multiplies a clip of 0, which is none; set clip too");
    bool *used_nodes = xcalloc((size_t)plan->node_count + 1, sizeof(bool));
    int status = check_nodes(plan, used_nodes, err);
    free(used_nodes);
    return status;
}

int plan_check(Plan *plan, Error *err)
{
    for (int id = 1; id <= plan->schedule_count; id++)
        if (check_schedule(&plan->schedules[id], err) < 0)
            return fail_within(err, "schedule %d", id);
    for (int id = 1; id <= plan->param_count; id++) {
        const PlanParam *param = &plan->params[id];
        if (plan_find_param(plan, param->name) != id)
            return fail(err, "%s: two parameters have this name", param->name);
        if (table_index_check(&param->by, param->ngram, param->rows, param->cols, plan->vocab, err) < 0)
            return fail_within(err, "%s", param->name);
    }
    if (check_groups(plan, err) < 0)
        return -1;
    for (int id = 1; id <= plan->group_count; id++)
        if (check_range(plan, "lr_schedule", plan->groups[id].lr_schedule, 0, 1e9, err) < 0)
            return fail_within(err, "group %s", plan->groups[id].name);
    if (phases_share(plan, err) < 0)
        return -1;
    for (int i = 0; i < plan->earlier_count; i++) {
        Plan *phase = &plan->earlier[i + 1];
        phase->operations = plan->operations; // their limit is for all phases together
        if (check_phase(phase, plan->seq, err) < 0)
            return fail_within(err, "phase %d", i);
        plan->operations = phase->operations;
    }
    return check_phase(plan, plan->seq, err) < 0 ? -1 : phases_check(plan, err);
}
