#include "train/instance.h"

#include "backends/cuda/jit/promotions.h"
#include "base/progress.h"
#include "plan/phases.h"
#include "train/self_check/self_check.h"

#include <math.h>

static bool divides_a_step(const Plan *plan, int rows)
{
    for (int phase = 0; phase <= plan->earlier_count; phase++)
        if (plan_phase(plan, phase)->tokens_per_step / plan->seq % rows == 0)
            return true;
    return false;
}

static bool has_phases(const Plan *plan, EngineOptions engine)
{
    return plan->earlier_count && !engine.forward_only && !engine.last_phase_only;
}

static int most_rows(const Plan *plan, EngineOptions engine)
{
    return engine.rows ? engine.rows : has_phases(plan, engine) ? plan_most_rows(plan) : plan->rows;
}

static int rows_within(double bytes, const Plan *plan, BackendKind kind, BackendOptions backend, int step_rows,
                       EngineOptions engine)
{
    for (engine.rows = most_rows(plan, engine); engine.rows > 0; engine.rows--)
        if ((has_phases(plan, engine) ? divides_a_step(plan, engine.rows) : step_rows % engine.rows == 0) &&
            (double)engine_planned_bytes(plan, kind, backend, engine) <= bytes)
            break;
    return engine.rows;
}

int instance_fit_rows(EngineOptions *engine, const Instance *instance, Error *err)
{
    const Plan *plan = instance->plan;
    Backend *backend = instance->backend;
    size_t free_bytes = 0, used_bytes = 0;
    backend->memory(backend, &free_bytes, &used_bytes);
    // The overhead is in a plan's bytes. The driver has taken its part, and the libraries' third is still to come.
    double room = (double)free_bytes + 2.0 / 3 * (double)backend->traits.overhead_bytes;
    int step_rows = engine->forward_only ? 0 : plan->tokens_per_step / plan->seq / team_size(instance->team);
    BackendKind kind = hardware_backend(instance->hardware);
    int wanted = rows_within(INFINITY, plan, kind, backend->options, step_rows, *engine);
    double fewer = wanted - rows_within(room, plan, kind, backend->options, step_rows, *engine);
    if (team_max(instance->team, &fewer, err) < 0)
        return -1;
    int rows = wanted - (int)fewer;
    if (rows && rows < wanted && team_rank(instance->team) == 0)
        progress_note("To fit the memory that is free, a micro-batch has %d rows and not %d.", rows, wanted);
    engine->rows = rows ? rows : 1;
    return 0;
}

int instance_open(Instance *out, const Plan *plan, const Hardware *hardware, InstanceOptions options, Error *err)
{
    *out = (Instance){.plan = plan, .hardware = hardware, .team = options.team};
    BackendKind kind = hardware_backend(hardware);
    BackendOptions backend = {
        .deterministic = options.deterministic, .device = hardware->device, .peers = team_peers(options.team)};
    if ((kind == BACKEND_CUDA && self_check(&backend, plan, hardware, backend_open, err) < 0) ||
        backend_open(&out->backend, kind, backend, err) < 0 || instance_fit_rows(&options.engine, out, err) < 0)
        return -1;
    promotions_open(out->backend, hardware, options.candidate);
    return engine_open(&out->engine, out->backend, plan, options.engine, err);
}

void instance_close(Instance *instance)
{
    if (instance->engine)
        engine_close(instance->engine);
    if (instance->backend) {
        promotions_close(instance->backend);
        instance->backend->close(instance->backend);
    }
    *instance = (Instance){0};
}

double instance_memory_mb(const Instance *instance)
{
    size_t free_bytes = 0, used_bytes = 0;
    instance->backend->memory(instance->backend, &free_bytes, &used_bytes);
    return (double)used_bytes / 0x1p20;
}

double instance_mfu(const Instance *instance, double flops_per_second)
{
    double peak = instance->hardware->peak_flops * team_size(instance->team);
    return peak > 0 ? 100 * flops_per_second / peak : NAN;
}

// The rest is left for a display, or for whatever else the machine is doing.
double usable_bytes(const Hardware *hardware)
{
    return 0.96 * (double)hardware->memory_bytes;
}

int rows_that_fit(const Plan *plan, const Hardware *hardware, int step_rows, EngineOptions engine)
{
    return rows_within(usable_bytes(hardware), plan, hardware_backend(hardware), (BackendOptions){0}, step_rows,
                       engine);
}
