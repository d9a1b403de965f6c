#include "train/summary.h"

#include "base/json.h"
#include "base/memory.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { SUMMARY_VERSION = 1 };

static const char *const status_names[] = {"ok", "stopped", "diverged", "overran", "failed"};

const char *train_status_name(TrainStatus status)
{
    return status_names[status];
}

void summary_print(FILE *out, const TrainSummary *summary)
{
    fputs("---\n", out);
    if (summary->status == TRAIN_OK)
        fprintf(out, "val_bpb:          %.6f\n", summary->val_bpb);
    fprintf(out, "training_seconds: %.1f\n", summary->training_seconds);
    fprintf(out, "total_seconds:    %.1f\n", summary->total_seconds);
    fprintf(out, "peak_vram_mb:     %.1f\n", summary->peak_vram_mb);
    fprintf(out, "mfu_percent:      %.2f\n", summary->mfu_percent);
    fprintf(out, "total_tokens_M:   %.1f\n", (double)summary->total_tokens / 1e6);
    fprintf(out, "num_steps:        %" PRId64 "\n", summary->num_steps);
    fprintf(out, "num_params_M:     %.1f\n", (double)summary->num_params / 1e6);
    fprintf(out, "depth:            %d\n", summary->depth);
    fprintf(out, "backend:          %s\n", summary->protocol.backend);
    fprintf(out, "chip:             %s\n", summary->chip);
    if (summary->status == TRAIN_OK)
        fprintf(out, "val_bpb_exact:    %.6f\n", summary->val_bpb_exact);
    fprintf(out, "tokens_per_second: %.0f\n", summary->tokens_per_second);
    fprintf(out, "plan_hash:        %s\n", summary->plan_hash.hex);
    if (summary->promoted_kernels[0])
        fprintf(out, "promoted_kernels: %s\n", summary->promoted_kernels);
    if (summary->joules_per_step > 0)
        fprintf(out, "joules_per_step:  %.4g\n", summary->joules_per_step);
}

// Rounded to the digits that mean something, which keeps the journal's lines short.
static void add_rounded(cJSON *json, const char *key, double value, double scale)
{
    cJSON_AddNumberToObject(json, key, isfinite(value) ? round(value * scale) / scale : 0);
}

static void add_card(cJSON *json, const TrainSummary *summary)
{
    add_rounded(json, "sm_clock_mhz", summary->sm_clock_mhz, 1);
    add_rounded(json, "power_watts", summary->power_watts, 1);
    add_rounded(json, "temperature_celsius", summary->temperature_celsius, 1);
    cJSON_AddNumberToObject(json, "other_processes", summary->other_processes);
    cJSON_AddStringToObject(json, "throttle", summary->throttle);
}

cJSON *summary_to_json(const TrainSummary *summary)
{
    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "version", SUMMARY_VERSION);
    cJSON_AddStringToObject(json, "status", train_status_name(summary->status));
    if (summary->error[0])
        cJSON_AddStringToObject(json, "error", summary->error);
    if (summary->status == TRAIN_OK) {
        cJSON_AddNumberToObject(json, "val_bpb", summary->val_bpb);
        cJSON_AddNumberToObject(json, "val_bpb_exact", summary->val_bpb_exact);
    }
    add_rounded(json, "training_seconds", summary->training_seconds, 1e3);
    add_rounded(json, "total_seconds", summary->total_seconds, 1e3);
    add_rounded(json, "peak_vram_mb", summary->peak_vram_mb, 10);
    cJSON_AddNumberToObject(json, "mfu_percent", round(summary->mfu_percent * 100) / 100); // null for NAN
    cJSON_AddNumberToObject(json, "total_tokens_M", (double)summary->total_tokens / 1e6);
    cJSON_AddNumberToObject(json, "num_steps", (double)summary->num_steps);
    cJSON_AddNumberToObject(json, "num_params_M", (double)summary->num_params / 1e6);
    cJSON_AddNumberToObject(json, "depth", summary->depth);
    cJSON_AddStringToObject(json, "backend", summary->protocol.backend);
    cJSON_AddStringToObject(json, "chip", summary->chip);
    add_rounded(json, "tokens_per_second", summary->tokens_per_second, 1);
    if (summary->joules_per_step > 0)
        add_rounded(json, "joules_per_step", summary->joules_per_step, 1e4);
    add_rounded(json, "train_loss", summary->train_loss, 1e6);
    cJSON_AddNumberToObject(json, "epoch", summary->epoch);
    cJSON_AddStringToObject(json, "build", summary->build);
    cJSON_AddStringToObject(json, "plan_hash", summary->plan_hash.hex);
    cJSON_AddStringToObject(json, "dataset_hash", summary->dataset_hash.hex);
    if (summary->promoted_kernels[0])
        cJSON_AddStringToObject(json, "promoted_kernels", summary->promoted_kernels);
    if (summary->promotions[0])
        cJSON_AddStringToObject(json, "promotions", summary->promotions);
    if (summary->protocol.dataset[0])
        cJSON_AddItemToObject(json, "protocol", protocol_to_json(&summary->protocol));
    if (summary->sm_clock_mhz > 0)
        add_card(json, summary);
    return json;
}

static int64_t from_millions(const cJSON *json, const char *key)
{
    return llround(fmin(fmax(json_number(json, key, 0), 0), 1e9) * 1e6);
}

static void read_texts(TrainSummary *out, const cJSON *json)
{
    snprintf(out->error, sizeof out->error, "%s", json_string(json, "error", ""));
    snprintf(out->chip, sizeof out->chip, "%s", json_string(json, "chip", ""));
    snprintf(out->build, sizeof out->build, "%s", json_string(json, "build", ""));
    snprintf(out->promoted_kernels, sizeof out->promoted_kernels, "%s", json_string(json, "promoted_kernels", ""));
    snprintf(out->promotions, sizeof out->promotions, "%s", json_string(json, "promotions", ""));
    snprintf(out->throttle, sizeof out->throttle, "%s", json_string(json, "throttle", ""));
    snprintf(out->plan_hash.hex, sizeof out->plan_hash.hex, "%s", json_string(json, "plan_hash", ""));
    snprintf(out->dataset_hash.hex, sizeof out->dataset_hash.hex, "%s", json_string(json, "dataset_hash", ""));
}

int summary_from_json(TrainSummary *out, const cJSON *json, Error *err)
{
    double version = json_number(json, "version", 0);
    if (version != SUMMARY_VERSION)
        return fail(err, "a training's summary has version %g; this program reads %d", version, SUMMARY_VERSION);
    const char *name = json_string(json, "status", "");
    size_t status = 0;
    while (status < COUNT_OF(status_names) && strcmp(status_names[status], name) != 0)
        status++;
    if (status == COUNT_OF(status_names))
        return fail(err, "a training's summary has the unknown status '%s'", name);
    *out = (TrainSummary){
        .status = (TrainStatus)status,
        .val_bpb = json_number(json, "val_bpb", 0),
        .val_bpb_exact = json_number(json, "val_bpb_exact", 0),
        .training_seconds = json_number(json, "training_seconds", 0),
        .total_seconds = json_number(json, "total_seconds", 0),
        .peak_vram_mb = json_number(json, "peak_vram_mb", 0),
        .mfu_percent = json_number(json, "mfu_percent", NAN),
        .tokens_per_second = json_number(json, "tokens_per_second", 0),
        .joules_per_step = json_number(json, "joules_per_step", 0),
        .train_loss = json_number(json, "train_loss", 0),
        .total_tokens = from_millions(json, "total_tokens_M"),
        .num_steps = json_count(json, "num_steps", INT64_MAX, 0),
        .num_params = from_millions(json, "num_params_M"),
        .depth = (int)json_count(json, "depth", INT32_MAX, 0),
        .epoch = (int)json_count(json, "epoch", INT32_MAX, 0),
        .sm_clock_mhz = json_number(json, "sm_clock_mhz", 0),
        .power_watts = json_number(json, "power_watts", 0),
        .temperature_celsius = json_number(json, "temperature_celsius", 0),
        .other_processes = (int)json_count(json, "other_processes", INT32_MAX, 0),
    };
    read_texts(out, json);
    if (out->status == TRAIN_OK && !(out->val_bpb > 0 && isfinite(out->val_bpb)))
        return fail(err, "a training's summary says ok and has no val_bpb");
    const cJSON *protocol = json_get(json, "protocol");
    return protocol ? protocol_from_json(&out->protocol, protocol, err) : 0;
}
