// The heartbeat, which is also the summary at the end (docs/formats.md).
#include "agent/loop/run_state.h"

#include "base/clock.h"
#include "base/memory.h"
#include "records/best_model.h"
#include "records/layout.h"
#include "records/records.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum { STATUS_VERSION = 1 };

double run_seconds(const Run *run)
{
    return run->seconds_before + clock_now() - run->opened;
}

// The job of the newest experiment, or NULL.
static const Job *leading_job(const Run *run)
{
    const Job *leading = NULL;
    for (int i = 0; i < run->options.slots; i++) {
        const Job *job = run->slots[i].job;
        if (job && (!leading || job->ticket.experiment > leading->ticket.experiment))
            leading = job;
    }
    return leading;
}

static const char *phase_name(const Run *run, const Job *job)
{
    if (run->end_status)
        return run->end_status;
    if (run_tag(run)->baseline < 0)
        return "baseline";
    if (!job)
        return "proposing";
    return job->ticket.purpose == PURPOSE_SCORE   ? "training"
           : job->ticket.purpose == PURPOSE_FINAL ? "final"
                                                  : "confirming";
}

static void add_unless_zero(cJSON *json, const char *key, double number)
{
    cJSON_AddItemToObject(json, key, number != 0 ? cJSON_CreateNumber(number) : cJSON_CreateNull());
}

static void add_path(cJSON *json, const char *key, const Run *run, const Job *job, const char *file)
{
    char *path = xformat("tags/%s/%s/%d/%s", run->tag_name, JOBS_DIR, job->ticket.id, file);
    cJSON_AddStringToObject(json, key, path);
    free(path);
}

static void add_jobs(cJSON *json, const Run *run)
{
    cJSON *jobs = cJSON_AddArrayToObject(json, "jobs");
    for (int i = 0; i < run->options.slots; i++) {
        const Job *job = run->slots[i].job;
        if (!job)
            continue;
        cJSON *item = cJSON_CreateObject();
        cJSON_AddNumberToObject(item, "slot", i);
        cJSON_AddNumberToObject(item, "experiment", job->ticket.experiment);
        cJSON_AddStringToObject(item, "purpose", purpose_name(job->ticket.purpose));
        cJSON_AddNumberToObject(item, "seed", (double)job->ticket.seed);
        cJSON_AddBoolToObject(item, "queued", job->state == JOB_QUEUED);
        cJSON_AddNumberToObject(item, "progress", job->progress);
        add_path(item, "events", run, job, JOB_EVENTS_FILE);
        add_path(item, "log", run, job, JOB_LOG_FILE);
        cJSON_AddItemToArray(jobs, item);
    }
}

static void add_results(cJSON *json, const Run *run)
{
    const Tag *tag = run_tag(run);
    const Experiment *best = tag->best >= 0 ? run_experiment(run, tag->best) : NULL;
    Headline scores = headline_of(&run->journal, tag);
    add_unless_zero(json, "best_bpb", scores.best);
    add_unless_zero(json, "baseline_bpb", scores.baseline);
    add_unless_zero(json, "noise", review_noise(&run->journal, tag));
    cJSON_AddItemToObject(json, "best_commit", best ? cJSON_CreateString(best->commit.hex) : cJSON_CreateNull());
    Error why;
    if (best && run->end_status && best_model_check(&run->journal, tag, &why) < 0)
        cJSON_AddStringToObject(json, "best_model_missing", why.message);
    cJSON_AddNumberToObject(json, "total", tag->judged);
    cJSON_AddNumberToObject(json, "kept", tag->kept);
    cJSON_AddNumberToObject(json, "discarded", tag->discarded);
    cJSON_AddNumberToObject(json, "crashes", tag->crashes);
    add_unless_zero(json, "max", run->options.max);
    bool checked = tag->final.seeds > 0 && tag->final.winner == tag->best;
    cJSON_AddItemToObject(json, "final", checked ? final_result_to_json(&tag->final) : cJSON_CreateNull());
    cJSON_AddNumberToObject(json, "seconds", round(run_seconds(run) * 10) / 10);
    cJSON_AddNumberToObject(json, "requests", (double)tag->spend.requests);
    cJSON_AddNumberToObject(json, "input_tokens", (double)tag->spend.input_tokens);
    cJSON_AddNumberToObject(json, "output_tokens", (double)tag->spend.output_tokens);
    cJSON_AddNumberToObject(json, "dollars", tag->spend.dollars);
}

cJSON *run_summary(const Run *run)
{
    const Tag *tag = run_tag(run);
    const Job *job = leading_job(run);
    const Experiment *current =
        run_experiment(run, job ? job->ticket.experiment : tag->experiments[tag->experiment_count - 1]);
    char host[256] = "";
    gethostname(host, sizeof host - 1);

    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "version", STATUS_VERSION);
    cJSON_AddNumberToObject(json, "pid", getpid());
    cJSON_AddStringToObject(json, "host", host);
    cJSON_AddBoolToObject(json, "alive", !run->end_status);
    cJSON_AddStringToObject(json, "started_at", clock_timestamp(run->started_at).text);
    cJSON_AddStringToObject(json, "last_updated", clock_timestamp(clock_wall()).text);
    cJSON_AddStringToObject(json, "dataset", tag->protocol.dataset);
    cJSON_AddStringToObject(json, "tag", tag->name);
    cJSON_AddStringToObject(json, "model", tag->model);
    cJSON_AddStringToObject(json, "status", phase_name(run, job));
    cJSON_AddStringToObject(json, "ending", run->ending ? run->ending : "");
    cJSON_AddNumberToObject(json, "experiment", current->number);
    cJSON_AddStringToObject(json, "description", current->description);
    cJSON_AddStringToObject(json, "hypothesis", current->hypothesis);
    add_results(json, run);
    add_jobs(json, run);
    return json;
}

void status_write(Run *run)
{
    cJSON *json = run_summary(run);
    char *paths[] = {tag_path(run->journal.dir, run->tag_name, STATUS_FILE),
                     xformat("%s/%s", run->journal.dir, STATUS_FILE)};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        Error ignored; // the next heartbeat tries again
        json_save(paths[i], json, &ignored);
        free(paths[i]);
    }
    cJSON_Delete(json);
    run->status_written = clock_now();
}

void status_show_progress(Run *run)
{
    const Job *job = leading_job(run);
    Buffer label = {0};
    if (job)
        buffer_printf(&label, "exp%d %s", job->ticket.experiment,
                      job->state == JOB_QUEUED ? "queued" : phase_name(run, job));
    else
        buffer_printf(&label, "waiting %.0f s for a proposal", ideas_waited_seconds(run));
    if (job && job->curve.count > 0)
        buffer_printf(&label, ", loss %.3f, %.0f tokens/s", job->curve.points[job->curve.count - 1].loss,
                      job->tokens_per_second);
    if (jobs_running(run) > 1)
        buffer_printf(&label, ", and %d more", jobs_running(run) - 1);
    activity_show_progress(&run->activity, job ? job->progress : 0, label.data);
    buffer_free(&label);
}
