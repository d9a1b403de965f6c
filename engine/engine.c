#include "engine/engine.h"

#include "base/memory.h"
#include "base/random.h"
#include "engine/formula.h"
#include "engine/gauge.h"
#include "engine/touched.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

// Micro-batches and updates each take turns at ENGINE_QUEUE staging slots, with an event for each slot.
enum { BATCH_EVENTS = 0, UPDATE_EVENTS = ENGINE_QUEUE, PROFILE_EVENTS = 2 * ENGINE_QUEUE };

typedef struct {
    int32_t *inputs;
    void *moment;
    float *losses;
    float *values;
} Staging;

struct Engine {
    const Plan *plan;
    Backend *backend; // NULL when only planning
    BackendTraits traits;
    BackendOptions backend_options;
    EngineOptions options;

    void *memory, *staging_memory;
    Params params, scored; // the second is a view of the first, for evaluation
    Touched touched;
    Constants constants;
    Programs programs;
    Gauge *gauge;    // or NULL
    char *workspace; // shared by the passes of all phases
    Staging staging[ENGINE_QUEUE];

    Phase phases[MAX_PHASES + 1], *training, *scoring; // the last is the last
    PhaseEnds ends;
    RunPoint now;
    int64_t queued, taken, updates;
    int micro_batches; // in the gradients
    bool reduced;      // they have been summed over the ranks
};

static Walk walk_of(Engine *e, Phase *phase, EnginePass pass, Launcher *launcher)
{
    return (Walk){.plan = phase->plan,
                  .params = pass == PASS_EVALUATE ? &e->scored : &phase->params,
                  .inputs = &phase->inputs,
                  .moment = &phase->moment,
                  .constants = &e->constants,
                  .programs = &e->programs,
                  .traits = e->traits,
                  .options = e->backend_options,
                  .launcher = launcher,
                  .arena = &phase->arenas[pass],
                  .base = e->workspace,
                  .backward = pass == PASS_TRAIN};
}

static void launch_pass(Engine *e, Phase *phase, EnginePass pass, Launcher *launcher)
{
    if (pass == PASS_UPDATE) {
        optimiser_launch(&phase->optimiser, launcher, e->workspace);
        return;
    }
    Walk walk = walk_of(e, phase, pass, launcher);
    walk_run(&walk);
}

static void run_pass(Engine *e, Phase *phase, EnginePass pass)
{
    if (phase->graphs[pass])
        e->backend->graph_launch(e->backend, phase->graphs[pass]);
    else
        launch_pass(e, phase, pass, &(Launcher){.backend = e->backend});
}

// Outside any graph, since the exchanges go to another stream; the host has a whole step in which to queue it.
static void run_reducing_pass(Engine *e, Phase *phase, Gauge *gauge)
{
    Launcher launcher = {.backend = e->backend};
    Reduction reduction = reduction_begin(e->backend, &phase->params, &e->touched);
    Walk walk = walk_of(e, phase, PASS_TRAIN, &launcher);
    walk.reduction = &reduction;
    walk.gauge = gauge;
    walk_run(&walk);
    reduction_end(&reduction);
    e->reduced = true;
}

static void run_gauged_pass(Engine *e, Phase *phase)
{
    Launcher launcher = {.backend = e->backend};
    Walk walk = walk_of(e, phase, PASS_TRAIN, &launcher);
    walk.gauge = e->gauge;
    walk_run(&walk);
}

// Gives the size of e->memory. While that is NULL, it also plans the arenas.
static size_t lay_out(Engine *e)
{
    Carver carver = {.base = e->memory};
    params_lay_out(&e->params, e->plan, &carver, e->traits.activation_bytes, !e->options.forward_only);
    e->params.ends = &e->ends;
    e->scored = (Params){e->plan, .states = e->params.scored};
    size_t workspace_bytes = 0;
    for (Phase *phase = e->phases; phase <= e->scoring; phase++) {
        phase_lay_out(phase, &e->params, &carver, e->traits.activation_bytes);
        workspace_bytes = MAX(workspace_bytes, phase->optimiser.workspace_bytes);
        for (EnginePass pass = 0; pass < PASS_UPDATE; pass++) {
            if (!e->memory && phase_has_pass(phase, pass)) {
                launch_pass(e, phase, pass, &(Launcher){0});
                arena_place(&phase->arenas[pass], !e->options.no_reuse);
            }
            workspace_bytes = MAX(workspace_bytes, phase->arenas[pass].bytes);
        }
    }
    constants_lay_out(&e->constants, &carver);
    e->workspace = carve(&carver, workspace_bytes, 1);
    return carver.used;
}

static size_t lay_out_staging(Engine *e)
{
    size_t inputs = 0, moment = 0, losses = 0, values = 0;
    for (const Phase *phase = e->phases; phase <= e->scoring; phase++) {
        inputs = MAX(inputs, phase->inputs.upload_bytes);
        moment = MAX(moment, phase->moment.upload_bytes);
        losses = MAX(losses, (size_t)phase->inputs.tokens);
        values = MAX(values, (size_t)phase->optimiser.value_count);
    }
    Carver carver = {.base = e->staging_memory};
    for (int i = 0; i < ENGINE_QUEUE; i++) {
        e->staging[i].inputs = carve(&carver, inputs, 1);
        e->staging[i].moment = carve(&carver, moment, 1);
        e->staging[i].losses = carve(&carver, losses, sizeof(float));
        e->staging[i].values = carve(&carver, values, sizeof(float));
    }
    return carver.used;
}

static Engine *engine_new(const Plan *plan, BackendTraits traits, BackendOptions backend, EngineOptions options)
{
    Engine *e = xcalloc(1, sizeof *e);
    *e = (Engine){.plan = plan, .traits = traits, .backend_options = backend, .options = options};
    e->training = e->phases;
    e->scoring = e->phases + phases_choose(e->phases, plan, options, backend.peers ? backend.peers->size : 1) - 1;
    if (options.forward_only)
        e->now = (RunPoint){INT64_MAX, .progress = 1};
    return e;
}

size_t engine_planned_bytes(const Plan *plan, BackendKind kind, BackendOptions backend, EngineOptions options)
{
    Engine *e = engine_new(plan, backend_traits(kind), backend, options);
    size_t bytes = lay_out(e) + e->traits.overhead_bytes;
    engine_close(e);
    return bytes;
}

static int allocate(Engine *e, size_t bytes, Error *err)
{
    Backend *backend = e->backend;
    size_t free_bytes = 0, used_bytes = 0;
    backend->memory(backend, &free_bytes, &used_bytes);
    e->memory = bytes <= free_bytes ? backend->allocate(backend, bytes) : NULL;
    if (!e->memory)
        return fail(err,
                    "the model does not fit: it needs %zu MB at %d rows a micro-batch, and %zu MB are free; "
                    "lower DEVICE_BATCH_SIZE, or make the model smaller",
                    bytes >> 20, e->scoring->rows, free_bytes >> 20);
    lay_out(e);
    size_t staging_bytes = lay_out_staging(e);
    e->staging_memory = backend->allocate_staging(backend, staging_bytes);
    if (!e->staging_memory)
        return fail(err, "cannot allocate %zu MB of host memory for batches", staging_bytes >> 20);
    lay_out_staging(e);
    return 0;
}

static void upload_constants(Engine *e)
{
    constants_upload(&e->constants, e->backend);
    for (const Phase *phase = e->phases; phase <= e->scoring; phase++)
        optimiser_upload(&phase->optimiser, e->backend, e->workspace);
}

// The event of the latest of so many micro-batches or updates. Only they read what is uploaded for them, so the next
// one's upload can run beside whatever has been queued since.
static int latest_event(int first_event, int64_t count)
{
    return count ? first_event + (int)((count - 1) % ENGINE_QUEUE) : EVERYTHING;
}

static int upload_tokens(Engine *e, const Phase *phase, bool trains, Staging *slot, const int32_t *tokens, Error *err)
{
    if (inputs_stage(&phase->inputs, phase->plan, slot->inputs, phase_cut(phase, tokens), e->options.bos, err) < 0)
        return -1;
    if (trains && touched_add(&e->touched, phase->plan, &phase->inputs, slot->inputs, err) < 0)
        return -1;
    int after = latest_event(BATCH_EVENTS, e->queued);
    e->backend->upload_after(e->backend, phase->inputs.targets, slot->inputs, phase->inputs.upload_bytes, after);
    if (phase->moment.upload_bytes) {
        const Peers *peers = e->backend_options.peers;
        RunPoint ours = e->now;
        ours.row = (ours.row + (peers ? (int64_t)peers->rank * phase->rows : 0)) * phase->pieces;
        moment_stage(&phase->moment, phase->plan, slot->moment, ours, e->options.seed);
        e->backend->upload_after(e->backend, phase->moment.schedules, slot->moment, phase->moment.upload_bytes, after);
    }
    return 0;
}

static void upload_step_values(Engine *e, const Phase *phase, Staging *slot, int64_t step, double progress, int after)
{
    optimiser_step_values(slot->values, &phase->optimiser, step, progress, e->micro_batches);
    e->backend->upload_after(e->backend, phase->optimiser.values, slot->values,
                             (size_t)phase->optimiser.value_count * sizeof(float), after);
    touched_upload(&e->touched, (int)(slot - e->staging), after);
    e->micro_batches = 0;
}

static void record(Engine *e, Phase *phase, EnginePass pass)
{
    e->backend->graph_begin(e->backend);
    launch_pass(e, phase, pass, &(Launcher){.backend = e->backend});
    phase->graphs[pass] = e->backend->graph_end(e->backend);
}

void engine_record_again(Engine *e)
{
    for (Phase *phase = e->phases; phase <= e->scoring; phase++)
        for (EnginePass pass = 0; pass < PASS_COUNT; pass++)
            if (phase->graphs[pass])
                record(e, phase, pass);
}

// Shows the backend every formula, so that it can compile them side by side.
static void survey(Engine *e)
{
    e->backend->surveying = e->backend->rehearsing = true;
    for (Phase *phase = e->phases; phase <= e->scoring; phase++)
        for (EnginePass pass = 0; pass < PASS_COUNT; pass++)
            if (phase_has_pass(phase, pass))
                run_pass(e, phase, pass);
    e->backend->surveying = e->backend->rehearsing = false;
}

static int rehearse_phase(Engine *e, Phase *phase, Error *err)
{
    Backend *backend = e->backend;
    size_t count = (size_t)(phase->inputs.tokens + phase->rows);
    int32_t *tokens = xcalloc(count, sizeof *tokens);
    Random random = {0};
    for (size_t i = 0; i < count; i++)
        tokens[i] = (int32_t)random_below(&random, (uint64_t)e->plan->vocab);
    int status = upload_tokens(e, phase, phase->trains, &e->staging[0], tokens, err);
    free(tokens);
    if (phase->trains)
        upload_step_values(e, phase, &e->staging[0], 0, 0, EVERYTHING);
    touched_clear(&e->touched);
    for (EnginePass pass = 0; status == 0 && pass < PASS_COUNT; pass++) {
        if (!phase_has_pass(phase, pass))
            continue;
        backend->rehearsing = true;
        run_pass(e, phase, pass);
        backend->rehearsing = false;
        record(e, phase, pass);
    }
    return status < 0 ? -1 : backend->wait(backend, EVERYTHING, err); // the next phase fills the same slot
}

// Runs each pass of each phase once on random weights and tokens, so that the backend can choose and compile its
// kernels, and records it as a graph. It leaves the device's memory zero.
static int rehearse(Engine *e, size_t bytes, Error *err)
{
    upload_constants(e);
    params_scramble(&e->params, e->backend);
    survey(e);
    for (Phase *phase = e->phases; phase <= e->scoring; phase++)
        if (rehearse_phase(e, phase, err) < 0)
            return -1;
    e->backend->zero(e->backend, e->memory, bytes);
    return e->backend->wait(e->backend, EVERYTHING, err);
}

int engine_open(Engine **out, Backend *backend, const Plan *plan, EngineOptions options, Error *err)
{
    Engine *e = engine_new(plan, backend->traits, backend->options, options);
    size_t bytes = lay_out(e);
    e->backend = backend;
    if (allocate(e, bytes, err) < 0)
        goto failed;
    if (touched_open(&e->touched, backend, &e->params, err) < 0)
        goto failed;
    if (backend->graph_begin && rehearse(e, bytes, err) < 0)
        goto failed;
    upload_constants(e);
    params_initialise(&e->params, backend, options.seed);
    if (backend->wait(backend, EVERYTHING, err) < 0)
        goto failed;
    *out = e;
    return 0;
failed:
    engine_close(e);
    return -1;
}

void engine_close(Engine *e)
{
    if (!e)
        return;
    if (e->backend)
        e->backend->wait(e->backend, EVERYTHING, &(Error){0});
    gauge_close(e->gauge);
    if (e->backend && e->memory)
        e->backend->release(e->backend, e->memory);
    if (e->backend && e->staging_memory)
        e->backend->release_staging(e->backend, e->staging_memory);
    for (Phase *phase = e->phases; phase <= e->scoring; phase++)
        phase_free(phase);
    touched_close(&e->touched);
    params_free(&e->params);
    constants_free(&e->constants);
    programs_free(&e->programs);
    free(e);
}

int engine_rows(const Engine *e)
{
    return e->scoring->rows;
}

int engine_training_rows(const Engine *e)
{
    return e->training->rows;
}

void engine_seek(Engine *e, RunPoint point)
{
    e->now = point;
}

void engine_resume_phase(Engine *e, int phase, PhaseEnds ends)
{
    assert(phase <= e->scoring - e->phases);
    e->training = &e->phases[phase];
    e->ends = ends;
}

void engine_enter_phase(Engine *e, int phase)
{
    if (phase <= e->training - e->phases)
        return;
    assert(phase <= e->scoring - e->phases && e->micro_batches == 0);
    exchange_moments(&e->training->optimiser, e->backend); // the ranks may share the matrices differently from here on
    for (int ended = (int)(e->training - e->phases); ended < phase; ended++) {
        e->ends.steps[ended] = e->now.step;
        phase_make_copies(&e->params, e->backend, ended + 1);
    }
    e->training = &e->phases[phase];
}

void engine_complete_model(Engine *e)
{
    for (const Phase *phase = e->training + 1; phase <= e->scoring; phase++)
        phase_make_copies(&e->params, e->backend, (int)(phase - e->phases));
}

static int queue_micro_batch(Engine *e, EnginePass pass, bool reduces, const int32_t *tokens, Error *err)
{
    Phase *phase = pass == PASS_TRAIN ? e->training : e->scoring;
    assert(phase_has_pass(phase, pass) && e->queued - e->taken < ENGINE_QUEUE);
    int slot = (int)(e->queued % ENGINE_QUEUE);
    if (upload_tokens(e, phase, pass == PASS_TRAIN, &e->staging[slot], tokens, err) < 0)
        return -1;
    if (reduces && touched_unite(&e->touched, slot, err) < 0)
        return -1;
    bool is_gauged = pass == PASS_TRAIN && gauge_wants_pass(e->gauge, phase);
    if (reduces)
        run_reducing_pass(e, phase, is_gauged ? e->gauge : NULL);
    else if (is_gauged)
        run_gauged_pass(e, phase);
    else
        run_pass(e, phase, pass);
    e->backend->download(e->backend, e->staging[slot].losses, phase->inputs.losses,
                         (size_t)phase->inputs.tokens * sizeof(float));
    e->backend->event_record(e->backend, BATCH_EVENTS + slot);
    e->queued++;
    e->now.row += pass == PASS_TRAIN ? (int64_t)phase->rows * exchange_ranks(e->backend) : 0;
    e->micro_batches += pass == PASS_TRAIN;
    if (reduces)
        e->micro_batches *= exchange_ranks(e->backend);
    return 0;
}

int engine_train(Engine *e, const int32_t *tokens, Error *err)
{
    return queue_micro_batch(e, PASS_TRAIN, false, tokens, err);
}

int engine_train_last(Engine *e, const int32_t *tokens, Error *err)
{
    return queue_micro_batch(e, PASS_TRAIN, exchange_ranks(e->backend) > 1, tokens, err);
}

int engine_evaluate(Engine *e, const int32_t *tokens, Error *err)
{
    return queue_micro_batch(e, PASS_EVALUATE, false, tokens, err);
}

int engine_losses(Engine *e, const float **losses, Error *err)
{
    assert(e->taken < e->queued);
    int slot = (int)(e->taken++ % ENGINE_QUEUE);
    *losses = e->staging[slot].losses;
    return e->backend->wait(e->backend, BATCH_EVENTS + slot, err);
}

int engine_update(Engine *e, int64_t step, double progress, Error *err)
{
    assert(e->training->trains && (e->reduced || exchange_ranks(e->backend) == 1));
    int slot = (int)(e->updates % ENGINE_QUEUE);
    if (e->updates >= ENGINE_QUEUE && e->backend->wait(e->backend, UPDATE_EVENTS + slot, err) < 0)
        return -1;
    gauge_before_update(e->gauge, e->training, step, progress, e->micro_batches);
    upload_step_values(e, e->training, &e->staging[slot], step, progress, latest_event(UPDATE_EVENTS, e->updates));
    touched_clear(&e->touched);
    run_pass(e, e->training, PASS_UPDATE);
    optimiser_launch_cadenced(&e->training->optimiser, &(Launcher){.backend = e->backend}, e->workspace, step);
    exchange_weights(&e->training->optimiser, e->backend);
    optimiser_average(&e->training->optimiser, &(Launcher){.backend = e->backend}, step, progress);
    gauge_after_update(e->gauge, e->training);
    e->reduced = false;
    e->backend->event_record(e->backend, UPDATE_EVENTS + slot);
    e->updates++;
    e->now = (RunPoint){step + 1, e->now.row, progress};
    return 0;
}

int engine_wait_update(Engine *e, Error *err)
{
    return e->updates ? e->backend->wait(e->backend, latest_event(UPDATE_EVENTS, e->updates), err) : 0;
}

// A bf16 is the top half of an fp32, so widening from the end works in place.
static void widen(float *values, int64_t count, size_t each)
{
    for (size_t i = (size_t)count; each < sizeof *values && i-- > 0;) {
        float value = 0;
        memcpy((char *)&value + sizeof value - each, (char *)values + i * each, each);
        values[i] = value;
    }
}

int engine_logits(Engine *e, const int32_t *tokens, int position, float *logits, Error *err)
{
    assert(e->queued == e->taken && position >= 0 && position < e->plan->seq);
    if (upload_tokens(e, e->scoring, false, &e->staging[0], tokens, err) < 0)
        return -1;
    Launcher launcher = {.backend = e->backend};
    Walk walk = walk_of(e, e->scoring, PASS_EVALUATE, &launcher);
    walk.peek = logits;
    walk.peek_position = position;
    walk_run(&walk);
    if (e->backend->wait(e->backend, EVERYTHING, err) < 0)
        return -1;
    widen(logits, e->plan->vocab, e->traits.activation_bytes);
    float softcap = (float)e->plan->softcap;
    for (int i = 0; softcap > 0 && i < e->plan->vocab; i++)
        logits[i] = softcap * tanhf(logits[i] / softcap);
    return 0;
}

int64_t engine_tensor_size(const Engine *e, int param, TensorKind kind)
{
    return params_size(e->plan, param, kind);
}

int engine_gather_moments(Engine *e, Error *err)
{
    exchange_moments(&e->training->optimiser, e->backend);
    return e->backend->wait(e->backend, EVERYTHING, err);
}

size_t engine_value_bytes(const Engine *e, int param, TensorKind kind)
{
    return params_value_bytes(&e->params, param, kind);
}

static bool holds_as_it_is(const Engine *e, TensorPart part)
{
    if (part.kind == TENSOR_GRADIENT && e->plan->params[part.param].ngram)
        return false;
    return part.kind == TENSOR_WEIGHT || part.kind == TENSOR_SCORED || e->training->trains;
}

int engine_read_part(Engine *e, TensorPart part, void *values, Error *err)
{
    assert(holds_as_it_is(e, part));
    size_t each = engine_value_bytes(e, part.param, part.kind);
    e->backend->download(e->backend, values,
                         advance(params_tensor(&e->params, part.param, part.kind), part.first, each),
                         (size_t)part.count * each);
    return e->backend->wait(e->backend, EVERYTHING, err);
}

int engine_write_part(Engine *e, TensorPart part, const float *values, Error *err)
{
    assert(holds_as_it_is(e, part));
    params_write(&e->params, e->backend, part, values);
    return e->backend->wait(e->backend, EVERYTHING, err);
}

int engine_read(Engine *e, int param, TensorKind kind, float *values, Error *err)
{
    int64_t count = params_size(e->plan, param, kind);
    int status = kind == TENSOR_GRADIENT && e->params.states[param].places
                     ? touched_read_gradient(&e->touched, param, values, err)
                     : engine_read_part(e, (TensorPart){param, kind, .count = count}, values, err);
    if (status < 0)
        return -1;
    widen(values, count, engine_value_bytes(e, param, kind));
    for (int64_t i = 0; kind == TENSOR_GRADIENT && e->micro_batches > 1 && i < count; i++)
        values[i] /= (float)e->micro_batches;
    return 0;
}

int engine_write(Engine *e, int param, TensorKind kind, const float *values, Error *err)
{
    return engine_write_part(e, (TensorPart){param, kind, .count = params_size(e->plan, param, kind)}, values, err);
}

int engine_open_gauge(Engine *e, Gauge **out, Error *err)
{
    assert(!e->gauge && e->training->trains);
    int status =
        gauge_open(&e->gauge, e->backend, &e->touched, e->phases, (int)(e->scoring - e->phases) + 1, e->workspace, err);
    *out = e->gauge;
    return status;
}

static int profile_pass(Engine *e, Profile *profile, EnginePass pass, int share, int64_t step, double progress,
                        Error *err)
{
    // An untimed micro-batch first keeps the device busy, and its clocks down, while the timed launches are queued.
    if (e->training->graphs[PASS_TRAIN]) {
        run_pass(e, e->training, PASS_TRAIN);
        e->micro_batches++;
    }
    if (pass == PASS_TRAIN)
        e->micro_batches++;
    Launcher launcher = {.backend = e->backend};
    launch_profile_begin(&launcher, profile, PROFILE_EVENTS, share);
    launch_pass(e, e->training, pass, &launcher);
    if (pass == PASS_UPDATE) {
        optimiser_launch_cadenced(&e->training->optimiser, &launcher, e->workspace, step);
        optimiser_average(&e->training->optimiser, &launcher, step, progress);
    }
    return launch_profile_end(&launcher, err);
}

int engine_profile(Engine *e, Profile *out, const int32_t *tokens, int repeats, int64_t step, double progress,
                   Error *err)
{
    assert(e->training->trains && e->queued == e->taken && repeats > 0);
    int micro_batches =
        (int)(e->training->plan->tokens_per_step / e->training->inputs.tokens / exchange_ranks(e->backend));
    out->count = 0;
    if (upload_tokens(e, e->training, true, &e->staging[0], tokens, err) < 0)
        return -1;
    for (int i = 0; i < repeats; i++) {
        if (profile_pass(e, out, PASS_TRAIN, micro_batches > 0 ? micro_batches : 1, step, progress, err) < 0)
            return -1;
        upload_step_values(e, e->training, &e->staging[0], step, progress, EVERYTHING);
        if (profile_pass(e, out, PASS_UPDATE, 1, step, progress, err) < 0)
            return -1;
        e->micro_batches = 0;
    }
    touched_clear(&e->touched);
    for (ProfileRow *row = out->rows; row < out->rows + out->count; row++) {
        row->launches /= repeats;
        row->seconds /= repeats;
        row->flops /= repeats;
        row->bytes /= repeats;
    }
    return 0;
}
