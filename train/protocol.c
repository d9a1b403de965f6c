#include "train/protocol.h"

#include "base/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

Protocol protocol_default(const Hardware *hardware)
{
    Protocol protocol = {.seed = 42, .split = SPLIT_VAL};
    bool is_cpu = hardware->tier == TIER_CPU;
    snprintf(protocol.dataset, sizeof protocol.dataset, "%s", is_cpu ? "sample" : DEFAULT_DATASET);
    protocol.budget_seconds = is_cpu ? 10 : 300;
    protocol.seq = is_cpu ? 128 : 2048;
    protocol.eval_tokens = is_cpu ? 32768 : 40 * 524288;
    memcpy(protocol.backend, hardware->backend, sizeof protocol.backend);
    return protocol;
}

int64_t protocol_tokens_wanted(const Protocol *protocol, const Hardware *hardware)
{
    // 5M tokens a second on an H100, where `original` trains at 2.1M.
    const double peak_flops_per_token = 2e8, largest_usual_step = 524288;
    static const double usual_peak[] = {
        [TIER_CPU] = 2e13, [TIER_CONSUMER] = 2e14, [TIER_PROFESSIONAL] = 5e14, [TIER_DATACENTER] = 2e15};
    double peak = hardware->peak_flops > 0 ? hardware->peak_flops : usual_peak[hardware->tier];
    double step = hardware->tier == TIER_CPU ? 4.0 * tier_defaults(TIER_CPU)->tokens_per_step : largest_usual_step;
    if (protocol->steps)
        return (int64_t)((double)protocol->steps * step);
    return (int64_t)(protocol->budget_seconds * peak / peak_flops_per_token * fmax(protocol->ranks, 1));
}

void protocol_add_options(Words *words, const Protocol *protocol)
{
    words_addf(words, "--dataset=%s", protocol->dataset);
    if (protocol->steps)
        words_addf(words, "--steps=%" PRId64, protocol->steps);
    else
        words_addf(words, "--budget=%.15g", protocol->budget_seconds);
    words_addf(words, "--seq=%d", protocol->seq);
    words_addf(words, "--eval-tokens=%" PRId64, protocol->eval_tokens);
    words_addf(words, "--seed=%" PRId64, protocol->seed);
    words_addf(words, "--backend=%s", protocol->backend);
    if (protocol->ranks)
        words_addf(words, "--gpus=%d", protocol->ranks);
    if (protocol->split != SPLIT_VAL)
        words_addf(words, "--split=%s", split_names[protocol->split]);
}

cJSON *protocol_to_json(const Protocol *protocol)
{
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "dataset", protocol->dataset);
    if (protocol->steps)
        cJSON_AddNumberToObject(json, "steps", (double)protocol->steps);
    else
        cJSON_AddNumberToObject(json, "budget_seconds", protocol->budget_seconds);
    cJSON_AddNumberToObject(json, "seq", protocol->seq);
    cJSON_AddNumberToObject(json, "eval_tokens", (double)protocol->eval_tokens);
    cJSON_AddNumberToObject(json, "seed", (double)protocol->seed);
    cJSON_AddStringToObject(json, "backend", protocol->backend);
    if (protocol->ranks)
        cJSON_AddNumberToObject(json, "gpus", protocol->ranks);
    cJSON_AddStringToObject(json, "split", split_names[protocol->split]);
    return json;
}

int protocol_from_json(Protocol *out, const cJSON *json, Error *err)
{
    Protocol protocol = {
        .budget_seconds = json_number(json, "budget_seconds", 0),
        .steps = json_count(json, "steps", INT64_MAX, 0),
        .seq = (int)json_count(json, "seq", INT32_MAX, 0),
        .eval_tokens = json_count(json, "eval_tokens", INT64_MAX, 0),
        .seed = json_count(json, "seed", INT64_MAX, -1),
        .ranks = (int)json_count(json, "gpus", INT32_MAX, 0),
        .split = strcmp(json_string(json, "split", ""), "heldout") == 0 ? SPLIT_HELDOUT : SPLIT_VAL,
    };
    snprintf(protocol.dataset, sizeof protocol.dataset, "%s", json_string(json, "dataset", ""));
    snprintf(protocol.backend, sizeof protocol.backend, "%s", json_string(json, "backend", ""));
    bool has_length = protocol.steps ? protocol.budget_seconds == 0 : protocol.budget_seconds > 0;
    if (!protocol.dataset[0] || !protocol.backend[0] || !has_length || !isfinite(protocol.budget_seconds) ||
        !protocol.seq || !protocol.eval_tokens || protocol.seed < 0)
        return fail(err, "a protocol needs dataset, budget_seconds or steps, seq, eval_tokens, seed and backend");
    *out = protocol;
    return 0;
}

bool protocol_comparable(const Protocol *a, const Protocol *b)
{
    return strcmp(a->dataset, b->dataset) == 0 && a->budget_seconds == b->budget_seconds && a->steps == b->steps &&
           a->seq == b->seq && a->eval_tokens == b->eval_tokens && strcmp(a->backend, b->backend) == 0 &&
           a->ranks == b->ranks && a->split == b->split;
}

void protocol_describe(Buffer *out, const Protocol *protocol)
{
    if (protocol->steps)
        buffer_printf(out, "%s, %" PRId64 " steps", protocol->dataset, protocol->steps);
    else
        buffer_printf(out, "%s, %g s", protocol->dataset, protocol->budget_seconds);
    buffer_printf(out, ", seq %d, %" PRId64 " %s tokens, seed %" PRId64 ", %s", protocol->seq, protocol->eval_tokens,
                  split_names[protocol->split], protocol->seed, protocol->backend);
    if (protocol->ranks)
        buffer_printf(out, " x %d", protocol->ranks);
}
