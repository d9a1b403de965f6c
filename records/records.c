#include "records/records.h"

#include "base/clock.h"
#include "base/memory.h"
#include "records/record_fields.h"

#include <math.h>

static void add_text(cJSON *record, const char *key, const char *text)
{
    if (text && *text)
        cJSON_AddStringToObject(record, key, text);
}

// Zero, false and "" are not written.
static cJSON *add_fields(cJSON *record, const Field *fields, const void *from)
{
    record_write_fields(record, fields, from);
    for (const Field *field = fields; field->key; field++) {
        const cJSON *value = json_get(record, field->key);
        if (cJSON_IsString(value) ? !*value->valuestring : !cJSON_IsTrue(value) && value->valuedouble == 0)
            cJSON_DeleteItemFromObjectCaseSensitive(record, field->key);
    }
    return record;
}

static cJSON *record_begin(const char *kind, const char *tag)
{
    cJSON *record = cJSON_CreateObject();
    cJSON_AddNumberToObject(record, "v", JOURNAL_VERSION);
    cJSON_AddStringToObject(record, "kind", kind);
    cJSON_AddNumberToObject(record, "time", round(clock_wall() * 1e3) / 1e3);
    add_text(record, "tag", tag);
    return record;
}

cJSON *record_start(const Tag *tag)
{
    cJSON *record = record_begin("start", tag->name);
    cJSON_AddItemToObject(record, "protocol", protocol_to_json(&tag->protocol));
    return add_fields(record, start_fields, tag);
}

cJSON *record_proposal(const char *tag, LlmUsage spend, int rejected, const char *proposal, const char *proposer)
{
    cJSON *record = record_begin("proposal", tag);
    add_fields(record, spend_fields, &spend);
    if (rejected)
        cJSON_AddNumberToObject(record, "rejected", rejected);
    add_text(record, "proposal", proposal);
    add_text(record, "proposer", proposer);
    return record;
}

cJSON *record_experiment(const char *tag, const Experiment *experiment)
{
    cJSON *record = record_begin("experiment", tag);
    cJSON_AddNumberToObject(record, "exp", experiment->number);
    add_fields(record, experiment_fields, experiment);
    add_text(record, "proposal", experiment->proposal);
    add_fields(record, size_fields, &experiment->size);
    if (experiment->protocol)
        cJSON_AddItemToObject(record, "protocol", protocol_to_json(experiment->protocol));
    cJSON *changes = experiment->change_count ? cJSON_AddArrayToObject(record, "changes") : NULL;
    for (int i = 0; i < experiment->change_count; i++) {
        const SettingChange *change = &experiment->changes[i];
        const char *texts[] = {change->name, change->from, change->to};
        cJSON_AddItemToArray(changes, cJSON_CreateStringArray(texts, COUNT_OF(texts)));
    }
    return record;
}

static void write_training(cJSON *record, const TrainingRecord *training)
{
    add_text(record, "purpose", purpose_names[training->purpose]);
    add_text(record, "outcome", outcome_names[training->outcome]);
    add_fields(record, training_fields, training);
}

cJSON *record_training(const char *tag, int number, const TrainingRecord *training)
{
    cJSON *record = record_begin("training", tag);
    cJSON_AddNumberToObject(record, "exp", number);
    write_training(record, training);
    return record;
}

cJSON *record_verdict(const char *tag, const Experiment *experiment)
{
    cJSON *record = record_begin("verdict", tag);
    cJSON_AddNumberToObject(record, "exp", experiment->number);
    add_text(record, "status", experiment_status_name(experiment->status));
    add_fields(record, verdict_fields, experiment);
    if (experiment->trainings)
        write_training(cJSON_AddObjectToObject(record, "result"), &experiment->trainings[experiment->shown]);
    return record;
}

cJSON *record_probe(const char *tag, const Probe *probe)
{
    cJSON *record = add_fields(record_begin("probe", tag), probe_fields, probe);
    write_training(record, &probe->training);
    return record;
}

cJSON *record_final(const char *tag, const FinalResult *final)
{
    return add_fields(record_begin("final", tag), final_fields, final);
}

cJSON *record_end(const char *tag, const char *ending, const char *end_status)
{
    cJSON *record = record_begin("end", tag);
    add_text(record, "ending", ending);
    add_text(record, "status", end_status);
    return record;
}
