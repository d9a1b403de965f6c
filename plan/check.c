#include "plan/check.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { MAX_MICRO_BATCH_TOKENS = 1 << 22, MAX_STEP_TOKENS = 1 << 26, MAX_HIDDEN = 1 << 15, ANY = -1 };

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
        if (schedule->values[i] < 0)
            return fail(err, "it is %g at %g; use 0 or more", schedule->values[i], schedule->at[i]);
    }
    return 0;
}

static int check_group(const Plan *plan, const PlanGroup *group, Error *err)
{
    int last = plan->schedule_count;
    if (group->lr_schedule > last || group->decay_schedule > last || group->momentum_schedule > last)
        return fail(err, "it names a schedule that does not exist");
    if (group->optimiser == OPTIMISER_ROW_RMSPROP && group->beta1 != 0)
        return fail(err, "beta1 is %g; row_rmsprop has no momentum, so leave it out", group->beta1);
    if (group->optimiser != OPTIMISER_MUON)
        return group->eps >= 1e-30 ? 0 : fail(err, "eps is %g; use a positive one such as 1e-10", group->eps);
    if (group->coefficient_count < 3 || group->coefficient_count % 3)
        return fail(err, "it has %d coefficients; Muon needs three for each step", group->coefficient_count);
    if (!group->momentum_schedule)
        return fail(err, "Muon needs a momentum, such as schedule(m, BY_STEP, {0, 0.95})");
    const PlanSchedule *momentum = &plan->schedules[group->momentum_schedule];
    for (int i = 0; i < momentum->count; i++)
        if (momentum->values[i] >= 1)
            return fail(err, "its momentum reaches %g; keep it under 1", momentum->values[i]);
    return 0;
}

static int check_param(const Plan *plan, int id, Error *err)
{
    const PlanParam *param = &plan->params[id];
    if (param->group < 1 || param->group > plan->group_count)
        return fail(err, "it has no optimiser; give its Weights a group from adamw() or muon()");
    if (plan_find_param(plan, param->name) != id)
        return fail(err, "two parameters have this name");
    OptimiserKind optimiser = plan->groups[param->group].optimiser;
    if (optimiser == (param->ngram ? OPTIMISER_MUON : OPTIMISER_ROW_RMSPROP))
        return fail(err, param->ngram ? "an n-gram table needs a row_rmsprop() or adamw() group"
                                      : "row_rmsprop() is only for n-gram tables; use an adamw() group");
    if (optimiser == OPTIMISER_MUON && (param->cols == 1 || param->rows > MAX_HIDDEN))
        return fail(err, "Muon cannot take a [%d, %d] tensor; use an adamw() group", param->rows, param->cols);
    return 0;
}

// Checks one node. It also notes each parameter's first use.
typedef struct {
    const Plan *plan;
    int id;
    Error *err;
} Checker;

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
    return 0;
}

static bool is_ngram_table(const Plan *plan, int id)
{
    return id <= plan->param_count && plan->params[id].ngram;
}

static int check_weight(const Checker *c, const char *role, int id, int rows, int cols)
{
    if (is_ngram_table(c->plan, id))
        return fail(c->err, "its %s, %s, is an n-gram table, which only embed() and value tables can read", role,
                    c->plan->params[id].name);
    return check_shape(c, role, id, rows, cols);
}

static int check_table(const Checker *c, const char *role, int id, int cols)
{
    return check_shape(c, role, id, is_ngram_table(c->plan, id) ? ANY : c->plan->vocab, cols);
}

// Matrices that one matmul reads as one. The head would not do, as it is stored with padding.
static int check_joined(const Checker *c, int first, int count)
{
    int head = c->plan->nodes[c->plan->node_count].weight;
    if (head >= first && head < first + count)
        return fail(c->err, "the head cannot be tied to %s; tie it to a table()", c->plan->params[head].name);
    return 0;
}

static int check_gate(const Checker *c, int id, int groups, int input_width)
{
    if (check_weight(c, "gate", id, groups, ANY) < 0)
        return -1;
    int inputs = c->plan->params[id].cols;
    if (inputs % 8 || inputs > MAX_GATE_INPUTS || inputs > input_width)
        return fail(c->err, "a gate has %d inputs; use a multiple of 8 up to %d and to its input's width, %d", inputs,
                    MAX_GATE_INPUTS, input_width);
    return 0;
}

static int check_input(const Checker *c, const char *role, int id, int width)
{
    if (id < 1 || id >= c->id)
        return fail(c->err, "its %s is not a tensor made before it", role);
    const PlanNode *input = &c->plan->nodes[id];
    if (width != ANY && input->width != width)
        return fail(c->err, "its %s, %s, has width %d; it must have %d", role, input->name, input->width, width);
    return 0;
}

static int check_mix(const Checker *c, const PlanNode *node)
{
    if (node->term_count < 1)
        return fail(c->err, "it has no terms; give it 1 to %d", MAX_MIX_TERMS);
    for (int i = 0; i < node->term_count; i++) {
        const PlanTerm *term = &node->terms[i];
        if (check_input(c, "term", term->x, node->width) < 0 ||
            (term->weight && check_weight(c, "weight", term->weight, 1, 1) < 0))
            return -1;
    }
    return 0;
}

static int check_scale(const Checker *c, const PlanNode *node)
{
    if (node->gain && check_weight(c, "gain", node->gain, 1, node->width) < 0)
        return -1;
    if (!node->gate && !node->other)
        return 0;
    if (check_input(c, "gate's input", node->other, ANY) < 0 ||
        check_gate(c, node->gate, ANY, c->plan->nodes[node->other].width) < 0)
        return -1;
    int groups = c->plan->params[node->gate].rows;
    if (groups > MAX_GATES || node->width % (8 * groups))
        return fail(c->err, "it has %d groups; use up to %d that split its width, %d, into multiples of 8", groups,
                    MAX_GATES, node->width);
    return 0;
}

static int check_mlp(const Checker *c, const PlanNode *node, int input_width)
{
    if (check_weight(c, "first matrix", node->weight, ANY, input_width) < 0)
        return -1;
    int hidden = c->plan->params[node->weight].rows, multiple = node->gated ? 16 : 8;
    if (hidden % multiple || hidden > MAX_HIDDEN)
        return fail(c->err, "hidden width %d is not supported; use a multiple of %d up to %d", hidden, multiple,
                    MAX_HIDDEN);
    if (node->gated && (check_weight(c, "linear matrix", node->weight + 1, hidden, input_width) < 0 ||
                        check_joined(c, node->weight, 2) < 0))
        return -1;
    return check_weight(c, "second matrix", node->out_weight, node->width, hidden);
}

static int check_heads(const Checker *c, const PlanNode *node)
{
    if (node->head_dim < 16 || node->head_dim > MAX_HEAD_DIM || node->head_dim % 16)
        return fail(c->err, "head_dim %d is not supported; use 64 or 128, or another multiple of 16 up to 128",
                    node->head_dim);
    if (node->heads < 1 || node->kv_heads < 1 || node->heads % node->kv_heads)
        return fail(c->err, "it has %d heads and %d kv_heads; kv_heads must divide heads", node->heads, node->kv_heads);
    if (node->rope_base != 0 && node->rope_base < 1)
        return fail(c->err, "rope_base is %g; use 1 or more, or 0 for no rope", node->rope_base);
    if (node->heads * node->head_dim > MAX_WIDTH)
        return fail(c->err, "it has %d heads of %d channels; use at most %d channels in all", node->heads,
                    node->head_dim, MAX_WIDTH);
    if (node->rope_channels % 2 || node->rope_channels > node->head_dim)
        return fail(c->err, "rope_channels is %d; use an even number up to head_dim, %d", node->rope_channels,
                    node->head_dim);
    if (node->key_offset % 16 || node->key_offset > node->head_dim)
        return fail(c->err, "key_offset is %d channels; use a multiple of 16 up to head_dim, %d", node->key_offset,
                    node->head_dim);
    return 0;
}

static int check_attention(const Checker *c, const PlanNode *node, int input_width)
{
    if (check_heads(c, node) < 0)
        return -1;
    int queries = node->heads * node->head_dim, keys = node->kv_heads * node->head_dim;
    if (check_weight(c, "query matrix", node->weight, queries, input_width) < 0 ||
        check_weight(c, "key matrix", node->weight + 1, keys, input_width) < 0 ||
        check_weight(c, "value matrix", node->weight + 2, keys, input_width) < 0 ||
        check_weight(c, "output matrix", node->out_weight, node->width, queries) < 0 ||
        (node->sharpness && check_weight(c, "sharpness", node->sharpness, node->heads, 1) < 0) ||
        (node->gate && check_gate(c, node->gate, node->heads, input_width) < 0))
        return -1;
    for (int i = 0; i < node->value_count; i++)
        if (check_table(c, "value table", node->values[i].table, keys) < 0 ||
            check_gate(c, node->values[i].gate, node->kv_heads, input_width) < 0)
            return -1;
    return check_joined(c, node->weight, 3);
}

static int check_node(const Checker *c, const PlanNode *node)
{
    bool reads_x = node->op != OP_EMBED && node->op != OP_MIX;
    bool can_add = node->op == OP_LINEAR || node->op == OP_MLP || node->op == OP_ATTENTION || node->op == OP_SCALE;
    bool reads_other = node->op == OP_SCALE || node->op == OP_ACTIVATE,
         keeps_width = reads_other || node->op == OP_NORM;
    if ((node->op == OP_HEAD_LOSS) != (c->id == c->plan->node_count))
        return fail(c->err, "a model has one head_loss, as its last op");
    if (node->op != OP_HEAD_LOSS && (node->width < 8 || node->width % 8))
        return fail(c->err, "width %d is not supported; use a multiple of 8, best of 128", node->width);
    if ((node->x && !reads_x) || (node->add_to && !can_add) || (node->term_count && node->op != OP_MIX) ||
        (node->value_count && node->op != OP_ATTENTION) || (node->other && !reads_other))
        return fail(c->err, "it has an input that its op does not take");
    if ((reads_x && check_input(c, "input", node->x, keeps_width ? node->width : ANY) < 0) ||
        (node->add_to && check_input(c, "add_to", node->add_to, node->width) < 0))
        return -1;
    int input_width = c->plan->nodes[node->x].width;
    switch (node->op) {
    case OP_EMBED:
        return check_table(c, "table", node->weight, node->width);
    case OP_SCALE:
        return check_scale(c, node);
    case OP_ACTIVATE:
        return node->other ? check_input(c, "second input", node->other, node->width) : 0;
    case OP_MIX:
        return check_mix(c, node);
    case OP_LINEAR:
        return check_weight(c, "matrix", node->weight, node->width, input_width);
    case OP_MLP:
        return check_mlp(c, node, input_width);
    case OP_ATTENTION:
        return check_attention(c, node, input_width);
    case OP_HEAD_LOSS:
        return check_weight(c, "matrix", node->weight, c->plan->vocab, input_width);
    default:
        return 0;
    }
}

// Unused parts would cost time, and make equal experiments look different.
static int check_nodes(const Plan *plan, bool *used_nodes, Error *err)
{
    for (int id = 1; id <= plan->node_count; id++) {
        const PlanNode *node = &plan->nodes[id];
        if (check_node(&(Checker){plan, id, err}, node) < 0)
            return fail_within(err, "%s", node->name);
        int inputs[MAX_NODE_INPUTS];
        for (int i = plan_node_inputs(node, inputs); i-- > 0;)
            used_nodes[inputs[i]] = true;
    }
    for (int id = 1; id < plan->node_count; id++)
        if (!used_nodes[id])
            return fail(err, "%s: its result is never used; use it or remove it", plan->nodes[id].name);
    for (int id = 1; id <= plan->param_count; id++)
        if (!plan->params[id].first_node)
            return fail(err, "%s: this parameter is never used; use it or remove it", plan->params[id].name);
    return 0;
}

static int check_range(const Plan *plan, const char *name, int id, double low, double high, Error *err)
{
    if (id > plan->schedule_count)
        return fail(err, "training: its %s is a schedule that does not exist", name);
    const PlanSchedule *schedule = &plan->schedules[id];
    for (int i = 0; i < schedule->count; i++)
        if (schedule->values[i] < low || schedule->values[i] > high)
            return fail(err, "training: its %s is %g at %g; use %g to %g", name, schedule->values[i], schedule->at[i],
                        low, high);
    return 0;
}

int plan_check(const Plan *plan, Error *err)
{
    int64_t micro_batch = (int64_t)plan->rows * plan->seq;
    if (micro_batch > MAX_MICRO_BATCH_TOKENS || plan->tokens_per_step % micro_batch)
        return fail(err, "a micro-batch of %d rows of %d tokens must divide the step's %d tokens, and hold at most %d",
                    plan->rows, plan->seq, plan->tokens_per_step, MAX_MICRO_BATCH_TOKENS);
    if (plan->node_count < 1)
        return fail(err, "the model is empty; it needs at least embed and head_loss");
    for (int id = 1; id <= plan->schedule_count; id++)
        if (check_schedule(&plan->schedules[id], err) < 0)
            return fail_within(err, "schedule %d", id);
    int most = MIN(MAX_BATCH_MULTIPLE, MAX_STEP_TOKENS / plan->tokens_per_step);
    if (check_range(plan, "batch_schedule", plan->batch_schedule, 1, most, err) < 0 ||
        check_range(plan, "average", plan->average_schedule, 0, 0.99999, err) < 0)
        return -1;
    for (int id = 1; id <= plan->group_count; id++)
        if (check_group(plan, &plan->groups[id], err) < 0)
            return fail_within(err, "group %s", plan->groups[id].name);
    for (int id = 1; id <= plan->param_count; id++)
        if (check_param(plan, id, err) < 0)
            return fail_within(err, "%s", plan->params[id].name);
    bool *used_nodes = xcalloc((size_t)plan->node_count + 1, sizeof(bool));
    int status = check_nodes(plan, used_nodes, err);
    free(used_nodes);
    return status;
}
