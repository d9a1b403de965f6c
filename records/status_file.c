#include "records/status_file.h"

#include "base/clock.h"
#include "base/memory.h"
#include "records/best_model.h"
#include "records/conditions.h"
#include "records/layout.h"
#include "records/records.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum { STATUS_VERSION = 1 };

// The job of the newest experiment, or NULL.
static const JobStatus *leading_job(const RunStatus *beat)
{
    const JobStatus *leading = NULL;
    for (int i = 0; i < beat->job_count; i++) {
        const JobStatus *job = &beat->jobs[i];
        if (!leading || job->experiment > leading->experiment)
            leading = job;
    }
    return leading;
}

static const char *phase_name(const RunStatus *beat, const JobStatus *job)
{
    if (beat->end_status)
        return beat->end_status;
    if (beat->tag->baseline < 0)
        return "baseline";
    if (!job)
        return "proposing";
    return job->purpose == PURPOSE_SCORE ? "training" : job->purpose == PURPOSE_FINAL ? "final" : "confirming";
}

static void add_unless_zero(cJSON *json, const char *key, double number)
{
    cJSON_AddItemToObject(json, key, number != 0 ? cJSON_CreateNumber(number) : cJSON_CreateNull());
}

static void add_path(cJSON *json, const char *key, const RunStatus *beat, const JobStatus *job, const char *file)
{
    char *path = xformat("tags/%s/%s/%d/%s", beat->tag->name, JOBS_DIR, job->id, file);
    cJSON_AddStringToObject(json, key, path);
    free(path);
}

static void add_jobs(cJSON *json, const RunStatus *beat)
{
    cJSON *jobs = cJSON_AddArrayToObject(json, "jobs");
    for (int i = 0; i < beat->job_count; i++) {
        const JobStatus *job = &beat->jobs[i];
        cJSON *item = cJSON_CreateObject();
        cJSON_AddNumberToObject(item, "slot", job->slot);
        cJSON_AddNumberToObject(item, "experiment", job->experiment);
        cJSON_AddStringToObject(item, "purpose", purpose_name(job->purpose));
        cJSON_AddNumberToObject(item, "seed", (double)job->seed);
        cJSON_AddBoolToObject(item, "queued", job->queued);
        cJSON_AddNumberToObject(item, "progress", job->progress);
        add_path(item, "events", beat, job, JOB_EVENTS_FILE);
        add_path(item, "log", beat, job, JOB_LOG_FILE);
        cJSON_AddItemToArray(jobs, item);
    }
}

static void add_results(cJSON *json, const RunStatus *beat)
{
    const Tag *tag = beat->tag;
    const Experiment *best = tag->best >= 0 ? &beat->journal->experiments[tag->best] : NULL;
    Headline scores = headline_of(beat->journal, tag);
    add_unless_zero(json, "best_bpb", scores.best);
    add_unless_zero(json, "baseline_bpb", scores.baseline);
    add_unless_zero(json, "noise", beat->noise);
    cJSON_AddItemToObject(json, "best_commit", best ? cJSON_CreateString(best->commit.hex) : cJSON_CreateNull());
    Error why;
    if (best && beat->end_status && best_model_check(beat->journal, tag, &why) < 0)
        cJSON_AddStringToObject(json, "best_model_missing", why.message);
    cJSON_AddNumberToObject(json, "total", tag->judged);
    cJSON_AddNumberToObject(json, "kept", tag->kept);
    cJSON_AddNumberToObject(json, "discarded", tag->discarded);
    cJSON_AddNumberToObject(json, "crashes", tag->crashes);
    add_unless_zero(json, "max", tag->max);
    bool checked = tag->final.seeds > 0 && tag->final.winner == tag->best;
    cJSON_AddItemToObject(json, "final", checked ? final_result_to_json(&tag->final) : cJSON_CreateNull());
    cJSON_AddNumberToObject(json, "seconds", round(beat->seconds * 10) / 10);
    cJSON_AddNumberToObject(json, "requests", (double)tag->spend.requests);
    cJSON_AddNumberToObject(json, "input_tokens", (double)tag->spend.input_tokens);
    cJSON_AddNumberToObject(json, "output_tokens", (double)tag->spend.output_tokens);
    cJSON_AddNumberToObject(json, "dollars", tag->spend.dollars);
}

cJSON *run_status_to_json(const RunStatus *beat)
{
    const Tag *tag = beat->tag;
    const JobStatus *job = leading_job(beat);
    const Experiment *current =
        &beat->journal->experiments[job ? job->experiment : tag->experiments[tag->experiment_count - 1]];
    char host[256] = "";
    gethostname(host, sizeof host - 1);

    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "version", STATUS_VERSION);
    cJSON_AddNumberToObject(json, "pid", getpid());
    cJSON_AddStringToObject(json, "host", host);
    cJSON_AddBoolToObject(json, "alive", !beat->end_status);
    cJSON_AddStringToObject(json, "started_at", clock_timestamp(beat->started_at).text);
    cJSON_AddStringToObject(json, "last_updated", clock_timestamp(clock_wall()).text);
    cJSON_AddStringToObject(json, "dataset", tag->protocol.dataset);
    cJSON_AddStringToObject(json, "tag", tag->name);
    cJSON_AddStringToObject(json, "model", tag->model);
    cJSON_AddStringToObject(json, "status", phase_name(beat, job));
    cJSON_AddStringToObject(json, "ending", beat->ending ? beat->ending : "");
    cJSON_AddNumberToObject(json, "experiment", current->number);
    cJSON_AddStringToObject(json, "description", current->description);
    cJSON_AddStringToObject(json, "hypothesis", current->hypothesis);
    add_results(json, beat);
    add_jobs(json, beat);
    return json;
}

void status_write(const char *dir, const char *tag, cJSON *json)
{
    char *paths[] = {tag_path(dir, tag, STATUS_FILE), xformat("%s/%s", dir, STATUS_FILE)};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        Error ignored; // the next heartbeat tries again
        json_save(paths[i], json, &ignored);
        free(paths[i]);
    }
    cJSON_Delete(json);
}

void status_show_progress(Activity *activity, const RunStatus *beat, double waited)
{
    const JobStatus *job = leading_job(beat);
    Buffer label = {0};
    if (job)
        buffer_printf(&label, "exp%d %s", job->experiment, job->queued ? "queued" : phase_name(beat, job));
    else
        buffer_printf(&label, "waiting %.0f s for a proposal", waited);
    if (job && job->curve->count > 0)
        buffer_printf(&label, ", loss %.3f, %.0f tokens/s", job->curve->points[job->curve->count - 1].loss,
                      job->tokens_per_second);
    if (beat->job_count > 1)
        buffer_printf(&label, ", and %d more", beat->job_count - 1);
    activity_show_progress(activity, job ? job->progress : 0, label.data);
    buffer_free(&label);
}
