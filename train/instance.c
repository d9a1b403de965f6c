#include "train/instance.h"

#include "backends/cuda/jit/promotions.h"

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

double instance_mfu(const Instance *instance, double tokens_per_second)
{
    double peak = instance->hardware->peak_flops * team_size(instance->team);
    return peak > 0 ? 100 * plan_flops_per_token(instance->plan) * tokens_per_second / peak : 0;
}

// The rest is left for a display, or for whatever else the machine is doing.
double usable_bytes(const Hardware *hardware)
{
    return 0.96 * (double)hardware->memory_bytes;
}

int rows_that_fit(const Plan *plan, const Hardware *hardware, int step_rows, EngineOptions engine)
{
    for (engine.rows = plan->rows; engine.rows > 0; engine.rows--)
        if (step_rows % engine.rows == 0 &&
            (double)engine_planned_bytes(plan, hardware_backend(hardware), (BackendOptions){0}, engine) <=
                usable_bytes(hardware))
            break;
    return engine.rows;
}
