#include "records/record_fields.h"

#include "base/memory.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Texts live as long as the journal, so they are packed into blocks and freed together.
struct TextPool {
    TextPool *older;
    size_t used, capacity;
    char bytes[];
};

static const char *pool_text(Journal *journal, const char *text)
{
    enum { BLOCK_BYTES = 64 * 1024 };
    size_t size = strlen(text) + 1;
    TextPool *pool = journal->texts;
    if (!pool || pool->capacity - pool->used < size) {
        size_t capacity = size > BLOCK_BYTES ? size : BLOCK_BYTES;
        pool = xmalloc(sizeof *pool + capacity);
        *pool = (TextPool){.older = journal->texts, .capacity = capacity};
        journal->texts = pool;
    }
    pool->used += size;
    return memcpy(pool->bytes + pool->used - size, text, size);
}

// Most texts repeat a recent one (the chip, the build, a setting's name), and then share its bytes.
const char *record_text_keep(Journal *journal, const char *text)
{
    if (!*text)
        return "";
    uint32_t hash = 0;
    for (const char *at = text; *at; at++)
        hash = 31 * hash + (unsigned char)*at;
    const char **recent = &journal->recent_texts[hash % COUNT_OF(journal->recent_texts)];
    if (!*recent || strcmp(*recent, text) != 0)
        *recent = pool_text(journal, text);
    return *recent;
}

void record_texts_free(Journal *journal)
{
    while (journal->texts) {
        TextPool *older = journal->texts->older;
        free(journal->texts);
        journal->texts = older;
    }
}

const char *const status_names[] = {"open",    "baseline",   "keep",   "discard", "crash",
                                    "timeout", "early_stop", "manual", NULL};
const char *const purpose_names[] = {"score", "confirm", "noise", "final", "probe", NULL};
const char *const outcome_names[] = {"ok", "diverged", "overran", "failed", "timed_out", "hopeless", "cancelled", NULL};

const char *experiment_status_name(ExperimentStatus status)
{
    return status_names[status];
}

// clang-format off
const Field start_fields[] = {
    FIELD(Tag, base, COMMIT),  FIELD(Tag, dataset_hash, DIGEST), FIELD(Tag, chip, TEXT),    FIELD(Tag, start, TEXT),
    FIELD(Tag, model, TEXT),   FIELD(Tag, judge, TEXT),          FIELD(Tag, command, TEXT), FIELD(Tag, max, INT),
    FIELD(Tag, build, TEXT),   FIELD(Tag, fresh_from, INT),
    {0},
};
const Field spend_fields[] = {
    FIELD(LlmUsage, requests, INT64),      FIELD(LlmUsage, input_tokens, INT64),
    FIELD(LlmUsage, output_tokens, INT64), FIELD(LlmUsage, dollars, DOUBLE),
    {0},
};
const Field experiment_fields[] = {
    FIELD(Experiment, parent, INT),       FIELD(Experiment, commit, COMMIT),   FIELD(Experiment, plan_hash, DIGEST),
    FIELD(Experiment, description, TEXT), FIELD(Experiment, hypothesis, TEXT), FIELD(Experiment, wish, TEXT),
    FIELD(Experiment, proposer, TEXT),    FIELD(Experiment, edits_code, BOOL),  FIELD(Experiment, dataset_hash, TEXT),
    FIELD(Experiment, request, TEXT),     FIELD(Experiment, to_end, BOOL),      FIELD(Experiment, again, BOOL),
    {0},
};
const Field size_fields[] = {
    FIELD(PlanSize, params, INT64),          FIELD(PlanSize, flops_per_token, INT64),
    FIELD(PlanSize, tokens_per_step, INT64), FIELD(PlanSize, ops, INT),
    FIELD(PlanSize, rows, INT),              FIELD(PlanSize, recompute, INT),
    FIELD(PlanSize, fp8, INT),
    {0},
};
const Field training_fields[] = {
    FIELD(TrainingRecord, job, INT),                  FIELD(TrainingRecord, slot, INT),
    FIELD(TrainingRecord, cause, TEXT),               FIELD(TrainingRecord, commit, COMMIT),
    FIELD(TrainingRecord, seed, INT64),               FIELD(TrainingRecord, val_bpb, DOUBLE),
    FIELD(TrainingRecord, val_bpb_exact, DOUBLE),     FIELD(TrainingRecord, training_seconds, DOUBLE),
    FIELD(TrainingRecord, total_seconds, DOUBLE),     FIELD(TrainingRecord, peak_vram_mb, DOUBLE),
    FIELD(TrainingRecord, mfu_percent, DOUBLE),       FIELD(TrainingRecord, tokens_per_second, DOUBLE),
    FIELD(TrainingRecord, num_steps, INT64),          FIELD(TrainingRecord, chip, TEXT),
    FIELD(TrainingRecord, build, TEXT),               FIELD(TrainingRecord, sm_clock_mhz, DOUBLE),
    FIELD(TrainingRecord, throttle, TEXT),            FIELD(TrainingRecord, slow, BOOL),
    FIELD(TrainingRecord, promoted_kernels, TEXT),    FIELD(TrainingRecord, promotions, TEXT),
    {0},
};
const Field verdict_fields[] = {
    FIELD(Experiment, notes, TEXT),  FIELD(Experiment, shown, INT),
    FIELD(Experiment, gain, DOUBLE), FIELD(Experiment, noise, DOUBLE),
    {0},
};
const Field probe_fields[] = {
    FIELD(Probe, request, TEXT), FIELD(Probe, description, TEXT), FIELD(Probe, parent, INT), FIELD(Probe, length, DOUBLE),
    {0},
};
const Field final_fields[] = {
    FIELD(FinalResult, seeds, INT),             FIELD(FinalResult, baseline, INT),      FIELD(FinalResult, winner, INT),
    FIELD(FinalResult, baseline_bpb, DOUBLE),   FIELD(FinalResult, winner_bpb, DOUBLE), FIELD(FinalResult, gain, DOUBLE),
    FIELD(FinalResult, standard_error, DOUBLE), FIELD(FinalResult, low, DOUBLE),        FIELD(FinalResult, high, DOUBLE),
    FIELD(FinalResult, winner_failures, INT),   FIELD(FinalResult, noise, DOUBLE),      FIELD(FinalResult, freedom, INT),
    FIELD(FinalResult, baseline_failures, INT), FIELD(FinalResult, job, INT),
    {0},
};
// clang-format on

static cJSON *field_value(FieldType type, const void *at)
{
    switch (type) {
    case FIELD_TEXT:
        return cJSON_CreateString(*(const char *const *)at ? *(const char *const *)at : "");
    case FIELD_INT:
        return cJSON_CreateNumber(*(const int *)at);
    case FIELD_INT64:
        return cJSON_CreateNumber((double)*(const int64_t *)at);
    case FIELD_DOUBLE: // nine decimals are far below the noise, and keep lines short
        return cJSON_CreateNumber(round(*(const double *)at * 1e9) / 1e9);
    case FIELD_BOOL:
        return cJSON_CreateBool(*(const bool *)at);
    default:
        return cJSON_CreateString(at);
    }
}

cJSON *record_write_fields(cJSON *record, const Field *fields, const void *from)
{
    for (const Field *field = fields; field->key; field++)
        cJSON_AddItemToObject(record, field->key, field_value(field->type, (const char *)from + field->offset));
    return record;
}

double record_read_number(const cJSON *record, const char *key, double bound)
{
    double number = json_number(record, key, 0);
    return fabs(number) <= bound ? number : 0;
}

void record_read_fields(void *into, const Field *fields, const cJSON *record, Journal *journal)
{
    for (const Field *field = fields; field->key; field++) {
        void *at = (char *)into + field->offset;
        switch (field->type) {
        case FIELD_TEXT:
            *(const char **)at = record_text_keep(journal, json_string(record, field->key, ""));
            break;
        case FIELD_COMMIT:
        case FIELD_DIGEST:
            snprintf(at, field->type == FIELD_COMMIT ? sizeof(CommitId) : sizeof(Digest), "%s",
                     json_string(record, field->key, ""));
            break;
        case FIELD_INT:
            *(int *)at = (int)record_read_number(record, field->key, INT_MAX - 1);
            break;
        case FIELD_INT64:
            *(int64_t *)at = (int64_t)record_read_number(record, field->key, 0x1p62);
            break;
        case FIELD_DOUBLE:
            *(double *)at = record_read_number(record, field->key, 0x1p62);
            break;
        case FIELD_BOOL:
            *(bool *)at = json_bool(record, field->key, false);
            break;
        }
    }
}
