#include "records/records.h"

#include "base/clock.h"
#include "base/memory.h"
#include "records/record_fields.h"

#include <math.h>

static cJSON *record_begin(const char *kind, const char *tag)
{
    cJSON *record = cJSON_CreateObject();
    cJSON_AddNumberToObject(record, "v", JOURNAL_VERSION);
    cJSON_AddStringToObject(record, "kind", kind);
    cJSON_AddNumberToObject(record, "time", round(clock_wall() * 1e3) / 1e3);
    record_add_text(record, "tag", tag);
    return record;
}

cJSON *record_start(const Tag *tag)
{
    cJSON *record = record_begin("start", tag->name);
    cJSON_AddItemToObject(record, "protocol", protocol_to_json(&tag->protocol));
    record_write_fields(record, start_fields, tag);
    return record;
}

cJSON *record_proposal(const char *tag, Spend spend, int rejected, const char *proposal, const char *proposer)
{
    cJSON *record = record_begin("proposal", tag);
    record_write_fields(record, spend_fields, &spend);
    record_add_number(record, "rejected", rejected);
    record_add_text(record, "proposal", proposal);
    record_add_text(record, "proposer", proposer);
    return record;
}

cJSON *record_experiment(const char *tag, const Experiment *experiment)
{
    cJSON *record = record_begin("experiment", tag);
    cJSON_AddNumberToObject(record, "exp", experiment->number);
    record_write_fields(record, experiment_fields, experiment);
    record_add_text(record, "proposal", experiment->proposal);
    record_write_fields(record, size_fields, &experiment->size);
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
    record_add_text(record, "purpose", purpose_name(training->purpose));
    record_add_text(record, "outcome", outcome_name(training->outcome));
    record_write_fields(record, training_fields, training);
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
    record_add_text(record, "status", experiment_status_name(experiment->status));
    record_write_fields(record, verdict_fields, experiment);
    if (experiment->trainings)
        write_training(cJSON_AddObjectToObject(record, "result"), &experiment->trainings[experiment->shown]);
    return record;
}

cJSON *record_final(const char *tag, const FinalResult *final)
{
    cJSON *record = record_begin("final", tag);
    record_write_fields(record, final_fields, final);
    return record;
}

cJSON *final_result_to_json(const FinalResult *final)
{
    cJSON *json = cJSON_CreateObject();
    record_write_fields(json, final_fields, final);
    for (const Field *field = final_fields; field->key; field++) {
        if (!json_get(json, field->key))
            cJSON_AddNumberToObject(json, field->key, 0);
    }
    return json;
}

cJSON *record_end(const char *tag, const char *ending, const char *end_status)
{
    cJSON *record = record_begin("end", tag);
    record_add_text(record, "ending", ending);
    record_add_text(record, "status", end_status);
    return record;
}
