#include "train/instance.h"

#include "backends/cuda/jit/promotions.h"
#include "plan/phases.h"

int instance_open(Instance *out, const Plan *plan, const Hardware *hardware, InstanceOptions options, Error *err)
{
    *out = (Instance){.plan = plan, .hardware = hardware, .team = options.team};
    BackendOptions backend = {
        .deterministic = options.deterministic, .device = hardware->device, .peers = team_peers(options.team)};
    if (backend_open(&out->backend, hardware_backend(hardware), backend, err) < 0)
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
    return peak > 0 ? 100 * flops_per_second / peak : 0;
}

// The rest is left for a display, or for whatever else the machine is doing.
double usable_bytes(const Hardware *hardware)
{
    return 0.96 * (double)hardware->memory_bytes;
}

static bool divides_a_step(const Plan *plan, int rows)
{
    for (int phase = 0; phase <= plan->earlier_count; phase++)
        if (plan_phase(plan, phase)->tokens_per_step / plan->seq % rows == 0)
            return true;
    return false;
}

int rows_that_fit(const Plan *plan, const Hardware *hardware, int step_rows, EngineOptions engine)
{
    bool phased = plan->earlier_count && !engine.forward_only;
    for (engine.rows = phased ? plan_most_rows(plan) : plan->rows; engine.rows > 0; engine.rows--)
        if ((phased ? divides_a_step(plan, engine.rows) : step_rows % engine.rows == 0) &&
            (double)engine_planned_bytes(plan, hardware_backend(hardware), (BackendOptions){0}, engine) <=
                usable_bytes(hardware))
            break;
    return engine.rows;
}
