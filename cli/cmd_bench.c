#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/statistics.h"
#include "cli/train_options.h"
#include "plan/phases.h"
#include "prepare/prepare.h"
#include "train/energy_meter.h"
#include "train/profile.h"
#include "train/stepper.h"

#include <stdio.h>
#include <stdlib.h>

enum { WARM_UP_STEPS = 3, PROFILE_REPEATS = 3 };

typedef struct {
    const Plan *plan; // a phase
    int rows;
    double fastest, median, slowest; // of a step, in seconds
    double tokens_per_second, mfu_percent;
    double joules; // of a step; 0 if unknown
    Profile profile;
} Timing;

typedef struct {
    TrainSetup setup;
    Dataset *dataset; // NULL for random tokens
    Loader *loader;
    Plan *plan;
    Instance instance;
    Stepper stepper;
    int steps;
    double setup_seconds;
    Timing timings[MAX_PHASES];
} Bench;

static int set_up(Bench *bench, const Args *args, Error *err)
{
    TrainSetup *setup = &bench->setup;
    const char *name = args_text(args, "dataset", NULL);
    if (name && (prepare_if_missing(name, err) < 0 || dataset_open(&bench->dataset, name, err) < 0))
        return -1;
    int vocab = name ? dataset_info(bench->dataset)->vocab : DEFAULT_VOCAB;
    CompileOptions compile = {setup->protocol.seq, vocab, setup->sandbox, &setup->hardware};
    if (source_resolve(&bench->plan, &setup->source, &compile, err) < 0)
        return -1;
    LoaderOptions rows = {
        .split = SPLIT_TRAIN, .seq = compile.seq, .ahead_rows = 2 * ENGINE_QUEUE * plan_most_rows(bench->plan)};
    if (name && loader_open(&bench->loader, bench->dataset, rows, err) < 0)
        return -1;
    double start = clock_now();
    EngineOptions engine = {.seed = (uint64_t)setup->protocol.seed, .bos = vocab - SPECIAL_TOKENS};
    InstanceOptions options = {.engine = engine, .deterministic = args_has(args, "deterministic")};
    if (instance_open(&bench->instance, bench->plan, &setup->hardware, options, err) < 0)
        return -1;
    bench->setup_seconds = clock_now() - start;
    bench->stepper = stepper_new(&bench->instance, bench->loader);
    stepper_draw_tokens(&bench->stepper, vocab, engine.seed);
    return 0;
}

// Its phase is the stepper's.
static int time_steps(Timing *timing, Bench *bench, Error *err)
{
    int total = WARM_UP_STEPS + bench->steps, tokens = timing->plan->tokens_per_step, status = 0;
    double *seconds = xcalloc((size_t)total, sizeof *seconds), *timed = seconds + WARM_UP_STEPS;
    EnergyMeter *meter = energy_meter_start(&bench->setup.hardware);
    double mark = clock_now(), loss = 0;
    for (int step = 0; step < total && status == 0; step++) {
        Step next = {step, (double)step / total, tokens, .next_tokens = tokens};
        status = stepper_step(&bench->stepper, &loss, next, err);
        seconds[step] = clock_now() - mark;
        mark += seconds[step];
        if (step >= WARM_UP_STEPS)
            energy_meter_charge(meter, seconds[step]);
    }
    timing->joules = energy_meter_stop(meter);
    timing->median = quantile(timed, (size_t)bench->steps, 0.5); // which sorts them
    timing->fastest = timed[0];
    timing->slowest = timed[bench->steps - 1];
    timing->tokens_per_second = tokens / timing->median;
    timing->mfu_percent =
        instance_mfu(&bench->instance, plan_flops_per_token(timing->plan) * timing->tokens_per_second);
    free(seconds);
    return status < 0 ? -1 : stepper_finish(&bench->stepper, err);
}

static int time_phases(Bench *bench, Error *err)
{
    for (int phase = 0; phase < plan_phase_count(bench->plan); phase++) {
        stepper_enter(&bench->stepper, phase);
        Timing *timing = &bench->timings[phase];
        timing->plan = plan_phase(bench->plan, phase);
        timing->rows = bench->stepper.rows;
        if (time_steps(timing, bench, err) < 0 ||
            profile_measure(&timing->profile, &bench->instance, bench->stepper.tokens, PROFILE_REPEATS, err) < 0)
            return -1;
    }
    return 0;
}

static void add_timing(cJSON *json, const Timing *timing, const Hardware *hardware)
{
    cJSON_AddNumberToObject(json, "flops_per_token", plan_flops_per_token(timing->plan));
    cJSON_AddNumberToObject(json, "tokens_per_step", timing->plan->tokens_per_step);
    cJSON_AddNumberToObject(json, "micro_batch_rows", timing->rows);
    cJSON_AddNumberToObject(json, "step_ms", 1e3 * timing->median);
    cJSON_AddNumberToObject(json, "step_ms_min", 1e3 * timing->fastest);
    cJSON_AddNumberToObject(json, "step_ms_max", 1e3 * timing->slowest);
    if (timing->joules > 0)
        cJSON_AddNumberToObject(json, "joules_per_step", timing->joules);
    cJSON_AddNumberToObject(json, "tokens_per_second", timing->tokens_per_second);
    cJSON_AddNumberToObject(json, "mfu_percent", timing->mfu_percent);
    cJSON_AddItemToObject(json, "ops", profile_to_json(&timing->profile, hardware));
}

static void print_json(const Bench *bench)
{
    int count = plan_phase_count(bench->plan);
    cJSON *json = cJSON_CreateObject();
    cJSON_AddItemToObject(json, "hardware", hardware_to_json(&bench->setup.hardware));
    cJSON_AddStringToObject(json, "plan_hash", bench->plan->hash.hex);
    cJSON_AddNumberToObject(json, "num_params_M", (double)plan_parameters(bench->plan) / 1e6);
    cJSON_AddNumberToObject(json, "setup_seconds", bench->setup_seconds);
    cJSON_AddNumberToObject(json, "steps", bench->steps);
    cJSON_AddNumberToObject(json, "peak_vram_mb", instance_memory_mb(&bench->instance));
    add_timing(json, &bench->timings[count - 1], &bench->setup.hardware);
    cJSON *phases = count > 1 ? cJSON_AddArrayToObject(json, "phases") : NULL;
    for (int i = 0; phases && i < count; i++) {
        cJSON *phase = cJSON_CreateObject();
        cJSON_AddNumberToObject(phase, "start", plan_phase_start(bench->plan, i));
        add_timing(phase, &bench->timings[i], &bench->setup.hardware);
        cJSON_AddItemToArray(phases, phase);
    }
    json_print(json);
    cJSON_Delete(json);
}

static void append_timing(Buffer *text, const Bench *bench, const Timing *timing)
{
    buffer_printf(text, "\n%.1fM parameters, %d tokens a step, %d rows at a time, %s; set up in %.1f s\n\n",
                  (double)plan_parameters(bench->plan) / 1e6, timing->plan->tokens_per_step, timing->rows,
                  bench->dataset ? "real text" : "random tokens", bench->setup_seconds);
    profile_append_table(text, &timing->profile, &bench->setup.hardware, MAX_PROFILE_ROWS);
    buffer_printf(text, "\n\nstep: %.2f ms (median of %d, from %.2f to %.2f) | %.0f tokens/s | %.0f MB",
                  1e3 * timing->median, bench->steps, 1e3 * timing->fastest, 1e3 * timing->slowest,
                  timing->tokens_per_second, instance_memory_mb(&bench->instance));
    if (bench->setup.hardware.peak_flops > 0)
        buffer_printf(text, " | MFU %.1f%%", timing->mfu_percent);
    if (timing->joules > 0)
        buffer_printf(text, " | %.4g J a step", timing->joules);
}

static void print_text(const Bench *bench)
{
    Buffer text = {0};
    hardware_describe(&text, &bench->setup.hardware);
    for (int i = 0, count = plan_phase_count(bench->plan); i < count; i++) {
        if (count > 1)
            buffer_printf(&text, "\n\nPhase %d, from %.4g%%:", i, 100 * plan_phase_start(bench->plan, i));
        append_timing(&text, bench, &bench->timings[i]);
    }
    puts(text.data);
    buffer_free(&text);
}

static int run(const Args *args, Error *err)
{
    Bench bench = {.steps = (int)args_int(args, "steps", 10)};
    int status = train_setup_read(&bench.setup, args, err);
    if (status == 0 && (set_up(&bench, args, err) < 0 || time_phases(&bench, err) < 0))
        status = -1;
    if (status == 0)
        (args_has(args, "json") ? print_json : print_text)(&bench);
    stepper_free(&bench.stepper);
    instance_close(&bench.instance);
    plan_free(bench.plan);
    if (bench.loader)
        loader_close(bench.loader);
    if (bench.dataset)
        dataset_close(bench.dataset);
    source_free(&bench.setup.source);
    return status;
}

static const Option options[] = {
    {"steps", OPTION_INT, "N", "whole steps to time, after 3 that warm up (10)", 1, 100000},
    {"deterministic", OPTION_FLAG, NULL, "time the kernels of train --deterministic", 0, 0},
    {"json", OPTION_FLAG, NULL, "print the result as JSON", 0, 0},
    {0},
};

const Command cmd_bench = {
    .name = "bench",
    .summary = "time each op beside the hardware's limit, and the whole step",
    .operands = "",
    .details =
        "Times the model that `train` would run with the same options. Without --dataset it trains on random\n"
        "tokens of a vocabulary of 8192, and needs no data. An op's limit is the longer of its arithmetic at the\n"
        "card's bf16 peak and its bytes at the memory's peak.\n",
    .examples = "autoresearch bench --preset original   # the published baseline\n"
                "autoresearch bench --dataset sample --set DEPTH=4 --json   # on real text\n",
    .options = {plan_options, options},
    .run = run,
};
