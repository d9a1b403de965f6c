#include "engine/optimiser.h"

#include "base/memory.h"
#include "engine/exchange.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    void *x, *next_x; // [count, rows, cols]
    void *a, *b;      // [count, side, side], with side the smaller of the two
    float *scratch;
} MuonWorkspace;

static MuonWorkspace carve_workspace(Carver *carver, const MuonArgs *args, size_t each)
{
    size_t count = (size_t)args->count, rows = (size_t)args->padded_rows, cols = (size_t)args->padded_cols;
    size_t side = rows < cols ? rows : cols;
    MuonWorkspace w;
    w.x = carve(carver, count * rows * cols, each);
    w.next_x = carve(carver, count * rows * cols, each);
    w.a = carve(carver, count * side * side, each);
    w.b = carve(carver, count * side * side, each);
    w.scratch = carve(carver, count * 2 * (rows + cols - side), sizeof(float));
    return w;
}

static bool belongs(const MuonBatch *batch, const PlanParam *param)
{
    return batch->group == param->group && batch->args.rows == param->rows && batch->args.cols == param->cols;
}

static void start_batch(Optimiser *optimiser, const Plan *plan, int first_id)
{
    const PlanParam *param = &plan->params[first_id];
    MuonBatch *batch = &optimiser->batches[optimiser->batch_count++];
    *batch = (MuonBatch){param->group, optimiser->matrix_count,
                         .args = {.rows = param->rows,
                                  .cols = param->cols,
                                  .padded_rows = (param->rows + 7) / 8 * 8,
                                  .padded_cols = (param->cols + 7) / 8 * 8}};
    for (int id = first_id; id <= plan->param_count; id++)
        if (belongs(batch, &plan->params[id]))
            optimiser->matrices[optimiser->matrix_count++] = id;
    batch->args.count = optimiser->matrix_count - batch->first;
}

void optimiser_lay_out(Optimiser *optimiser, const Params *params, Carver *carver, size_t activation_bytes)
{
    const Plan *plan = params->plan;
    optimiser_free(optimiser);
    optimiser->params = params;
    optimiser->matrices = xcalloc((size_t)plan->param_count, sizeof(int));
    optimiser->batches = xcalloc((size_t)plan->param_count, sizeof(MuonBatch));
    for (int id = 1; id <= plan->param_count; id++) {
        bool wanted = plan->groups[plan->params[id].group].optimiser == OPTIMISER_MUON;
        for (int i = 0; wanted && i < optimiser->batch_count; i++)
            wanted = !belongs(&optimiser->batches[i], &plan->params[id]);
        if (wanted)
            start_batch(optimiser, plan, id);
    }
    optimiser->values = carve(carver, (size_t)plan->group_count + 1, sizeof(StepValues));
    optimiser->squares = plan->clip > 0 ? carve(carver, 1, sizeof(float)) : NULL;
    optimiser->states = carve(carver, (size_t)optimiser->matrix_count, sizeof(ParamState));
    for (int i = 0; i < optimiser->batch_count; i++) {
        Carver measure = {0};
        carve_workspace(&measure, &optimiser->batches[i].args, activation_bytes);
        if (measure.used > optimiser->workspace_bytes)
            optimiser->workspace_bytes = measure.used;
    }
}

void optimiser_upload(const Optimiser *optimiser, Backend *backend)
{
    for (int i = 0; i < optimiser->matrix_count; i++)
        backend->upload(backend, &optimiser->states[i], &optimiser->params->states[optimiser->matrices[i]],
                        sizeof(ParamState));
}

void optimiser_free(Optimiser *optimiser)
{
    free(optimiser->matrices);
    free(optimiser->batches);
    *optimiser = (Optimiser){0};
}

void optimiser_step_values(StepValues *values, const Plan *plan, int64_t step, double progress, int micro_batches)
{
    for (int id = 1; id <= plan->group_count; id++) {
        const PlanGroup *group = &plan->groups[id];
        double beta1 = group->optimiser == OPTIMISER_MUON
                           ? plan_schedule_at(plan, group->momentum_schedule, step, progress)
                           : group->beta1;
        values[id] = (StepValues){
            .lr = (float)(group->lr * plan_schedule_at(plan, group->lr_schedule, step, progress)),
            .decay = (float)(group->decay * plan_schedule_at(plan, group->decay_schedule, step, progress)),
            .beta1 = (float)beta1,
            .beta2 = (float)group->beta2,
            .eps = (float)group->eps,
            .bias1 = (float)(1 - pow(beta1, (double)step + 1)),
            .bias2 = (float)(1 - pow(group->beta2, (double)step + 1)),
            .gradient_scale = 1.0F / (float)(micro_batches > 0 ? micro_batches : 1),
        };
    }
}

// A = X X^T;  B = b A + c A A;  X = a X + B X. A tall X is treated as its transpose, without moving it.
static void newton_schulz(Launcher *launcher, const MuonArgs *args, const MuonWorkspace *w, const double *abc)
{
    int rows = args->padded_rows, cols = args->padded_cols;
    bool tall = args->rows > args->cols;
    int side = tall ? cols : rows;
    launch_matmul(launcher, "muon matmuls",
                  (MatmulArgs){side, side, tall ? rows : cols, args->count, .a = w->x, .a_transposed = tall, .b = w->x,
                               .b_transposed = !tall, .c = w->a});
    launch_matmul(launcher, "muon matmuls",
                  (MatmulArgs){side, side, side, args->count, .a = w->a, .b = w->a, .c = w->b, .add = w->a,
                               .scale = abc[2] != 0 ? (float)abc[2] : 1e-30F, .add_scale = (float)abc[1]});
    launch_matmul(launcher, "muon matmuls",
                  (MatmulArgs){rows, cols, side, args->count, .a = tall ? w->x : w->b, .b = tall ? w->b : w->x,
                               .c = w->next_x, .add = w->x, .add_scale = (float)abc[0]});
}

static void muon_update(const Optimiser *optimiser, Launcher *launcher, const MuonBatch *batch, void *workspace)
{
    const PlanGroup *group = &optimiser->params->plan->groups[batch->group];
    size_t each = launcher->backend->traits.activation_bytes;
    MuonArgs args = batch->args;
    const Peers *peers = launcher->backend->options.peers;
    Share share = exchange_share(launcher->backend, args.count, peers ? peers->rank : 0);
    if (share.count == 0)
        return;
    args.count = share.count;
    MuonWorkspace w = carve_workspace(&(Carver){.base = workspace}, &args, each);
    double elements = (double)args.count * args.rows * args.cols;
    args.states = optimiser->states + batch->first + share.first;
    args.values = optimiser->values + batch->group;
    args.scratch = w.scratch;
    args.x = w.x;
    LAUNCH(launcher, muon_begin, args, ((Cost){"muon momentum", .bytes = elements * (16 + (double)each)}));
    for (int i = 0; i < group->coefficient_count; i += 3) {
        newton_schulz(launcher, &args, &w, &group->coefficients[i]);
        args.x = w.next_x;
        w.next_x = w.x;
        w.x = args.x;
    }
    LAUNCH(launcher, muon_end, args, ((Cost){"muon update", .bytes = elements * (8 + 2 * (double)each)}));
}

static void clip(const Optimiser *optimiser, Launcher *launcher)
{
    const Params *params = optimiser->params;
    for (ParamRun run = {0}; params_next_run(params, &run);) {
        ClipArgs args = {run.count, params->states[run.first].gradient, .total = optimiser->squares};
        LAUNCH(launcher, squares, args, ((Cost){"gradient norm", .bytes = 4.0 * (double)run.count}));
    }
    ClipArgs args = {params->plan->group_count, .total = optimiser->squares, .limit = (float)params->plan->clip,
                     .values = optimiser->values + 1};
    LAUNCH(launcher, clip, args, ((Cost){.label = "gradient norm"}));
}

// How many rows are touched depends on the text, so the cost counts only the flags.
static void step_rows(const Optimiser *optimiser, Launcher *launcher, int id)
{
    const Params *params = optimiser->params;
    const PlanParam *param = &params->plan->params[id];
    RowStepArgs args = {param->rows, param->cols, params_touched(params, id), params->states[id],
                        optimiser->values + param->group};
    LAUNCH(launcher, row_step, args, ((Cost){"n-gram rows", .bytes = 4.0 * param->rows}));
}

void optimiser_launch(const Optimiser *optimiser, Launcher *launcher, void *workspace)
{
    const Plan *plan = optimiser->params->plan;
    double each = (double)launcher->backend->traits.activation_bytes;
    if (plan->clip > 0)
        clip(optimiser, launcher);
    for (int id = 1; id <= plan->param_count; id++) {
        int group = plan->params[id].group;
        if (plan->params[id].ngram)
            step_rows(optimiser, launcher, id);
        if (plan->params[id].ngram || plan->groups[group].optimiser != OPTIMISER_ADAMW)
            continue;
        AdamArgs args = {params_size(plan, id, TENSOR_WEIGHT), optimiser->params->states[id],
                         optimiser->values + group};
        LAUNCH(launcher, adam, args, ((Cost){"adamw", .bytes = (double)args.count * (32 + each)}));
    }
    for (int i = 0; i < optimiser->batch_count; i++)
        muon_update(optimiser, launcher, &optimiser->batches[i], workspace);
}

void optimiser_average(const Optimiser *optimiser, Launcher *launcher, int64_t step, double progress)
{
    const Params *params = optimiser->params;
    int schedule = params->plan->average_schedule;
    // The first step replaces the initial weights, which would otherwise linger.
    float keep = step > 0 ? (float)plan_schedule_at(params->plan, schedule, step, progress) : 0;
    double each = (double)launcher->backend->traits.activation_bytes;
    for (ParamRun run = {0}; schedule && params_next_run(params, &run);) {
        const ParamState *average = &params->scored[run.first];
        AverageArgs args = {run.count, keep, params->states[run.first].master, average->master, average->working};
        LAUNCH(launcher, average, args, ((Cost){"weight average", .bytes = (double)run.count * (12 + each)}));
    }
}
