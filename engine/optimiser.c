#include "engine/optimiser.h"

#include "base/memory.h"
#include "engine/exchange.h"

#include <stdlib.h>
#include <sys/param.h>

static void add_to_a_batch(Optimiser *optimiser, int id, size_t activation_bytes)
{
    for (int i = 0; i < optimiser->batch_count; i++)
        if (rule_batch_add(&optimiser->batches[i], id))
            return;
    optimiser->batches[optimiser->batch_count++] =
        rule_batch_new(optimiser->params, id, activation_bytes, &optimiser->value_count);
}

// Matrix functions are many short launches, which fill the card only together. The other rules stay in lane 0.
static void lay_out_batches(Optimiser *optimiser, Carver *carver)
{
    size_t most[LANE_COUNT] = {0};
    int turn = 0;
    for (RuleBatch *batch = optimiser->batches; batch < optimiser->batches + optimiser->batch_count; batch++) {
        size_t bytes = rule_batch_lay_out(batch, carver);
        batch->lane = rule_batch_is_shared(batch) ? 1 + turn++ % (LANE_COUNT - 1) : 0;
        most[batch->lane] = MAX(most[batch->lane], bytes);
    }
    Carver workspace = {0};
    for (int lane = 0; lane < LANE_COUNT; lane++) {
        optimiser->lane_starts[lane] = workspace.used;
        carve(&workspace, most[lane], 1);
    }
    optimiser->workspace_bytes = workspace.used;
}

static UpdateMemory memory_of(const Optimiser *optimiser, const RuleBatch *batch, void *workspace)
{
    return (UpdateMemory){optimiser->values, (char *)workspace + optimiser->lane_starts[batch->lane]};
}

void optimiser_lay_out(Optimiser *optimiser, const Params *params, Carver *carver, size_t activation_bytes)
{
    optimiser_free(optimiser);
    optimiser->params = params;
    optimiser->batches = xcalloc((size_t)params->plan->param_count, sizeof(RuleBatch));
    optimiser->value_count = VALUE_FIRST_NUMBER;
    for (int id = 1; id <= params->plan->param_count; id++)
        if (params->plan->params[id].first_node) // else it rests during this phase
            add_to_a_batch(optimiser, id, activation_bytes);
    optimiser->values = carve(carver, (size_t)optimiser->value_count, sizeof(float));
    optimiser->squares = params->plan->clip > 0 ? carve(carver, 1, sizeof(float)) : NULL;
    lay_out_batches(optimiser, carver);
}

void optimiser_upload(const Optimiser *optimiser, Backend *backend, void *workspace)
{
    for (int i = 0; i < optimiser->batch_count; i++)
        rule_batch_upload(&optimiser->batches[i], backend, memory_of(optimiser, &optimiser->batches[i], workspace));
}

void optimiser_free(Optimiser *optimiser)
{
    for (int i = 0; i < optimiser->batch_count; i++)
        rule_batch_free(&optimiser->batches[i]);
    free(optimiser->batches);
    *optimiser = (Optimiser){0};
}

void optimiser_step_values(float *values, const Optimiser *optimiser, int64_t step, double progress, int micro_batches)
{
    values[VALUE_CLIP] = (float)plan_clip_at(optimiser->params->plan, step, progress);
    values[VALUE_SCALE] = 1.0F / (float)(micro_batches > 0 ? micro_batches : 1);
    for (int i = 0; i < optimiser->batch_count; i++)
        rule_batch_values(values, &optimiser->batches[i], step, progress);
}

static void clip(const Optimiser *optimiser, Launcher *launcher)
{
    const Params *params = optimiser->params;
    for (ParamRun run = {0}; params_next_run(params, &run);) {
        ClipArgs args = {run.count, params->states[run.first].gradient, .total = optimiser->squares};
        LAUNCH(launcher, squares, args, ((Cost){"gradient norm", .bytes = 4.0 * (double)run.count}));
    }
    ClipArgs args = {
        .total = optimiser->squares, .limit = optimiser->values + VALUE_CLIP, optimiser->values + VALUE_SCALE};
    LAUNCH(launcher, clip, args, ((Cost){.label = "gradient norm"}));
}

static void launch_batch(const Optimiser *optimiser, const RuleBatch *batch, GroupPart part, Launcher *launcher,
                         void *workspace)
{
    const Peers *peers = launcher->backend->options.peers;
    Share share = {0, batch->count};
    if (peers && rule_batch_is_shared(batch))
        share = exchange_share(launcher->backend, batch->count, peers->rank);
    if (share.count > 0)
        rule_batch_launch(batch, part, share.first, share.count, launcher, memory_of(optimiser, batch, workspace));
}

void optimiser_launch(const Optimiser *optimiser, Launcher *launcher, void *workspace)
{
    if (optimiser->params->plan->clip > 0)
        clip(optimiser, launcher);
    Backend *backend = launcher->backend;
    // A rehearsal must meet every kernel, so that none is compiled on the clock. It times them, as a profile does.
    bool is_rehearsal = backend->rehearsing || backend->surveying;
    bool forks = backend->fork && !is_rehearsal && !launcher->profile;
    if (forks)
        backend->fork(backend);
    for (const RuleBatch *batch = optimiser->batches; batch < optimiser->batches + optimiser->batch_count; batch++) {
        if (forks)
            backend->enter(backend, batch->lane);
        if (batch->group->every > 1 && is_rehearsal)
            launch_batch(optimiser, batch, GROUP_GATHER, launcher, workspace);
        if (batch->group->every <= 1 || is_rehearsal)
            launch_batch(optimiser, batch, GROUP_STEP, launcher, workspace);
    }
    if (forks)
        backend->merge(backend);
}

void optimiser_launch_cadenced(const Optimiser *optimiser, Launcher *launcher, void *workspace, int64_t step)
{
    for (const RuleBatch *batch = optimiser->batches; batch < optimiser->batches + optimiser->batch_count; batch++)
        if (batch->group->every > 1)
            launch_batch(optimiser, batch, (step + 1) % batch->group->every ? GROUP_GATHER : GROUP_STEP, launcher,
                         workspace);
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
