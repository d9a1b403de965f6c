#include "agent/loop/status.h"

#include "agent/judge/final_check.h"
#include "base/clock.h"
#include "base/memory.h"
#include "records/best_model.h"
#include "records/conditions.h"
#include "records/layout.h"
#include "records/record_fields.h"
#include "records/tag_git.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum { STATUS_VERSION = 1 };

double status_seconds(const RunStatus *status)
{
    return status->seconds_before + clock_now() - status->opened;
}

// The job of the newest experiment, or NULL.
static const Job *leading_job(const RunStatus *status)
{
    const Job *leading = NULL;
    for (int i = 0; i < status->slots->count; i++) {
        const Job *job = status->slots->items[i].job;
        if (job && (!leading || job->ticket.experiment > leading->ticket.experiment))
            leading = job;
    }
    return leading;
}

static const char *phase_name(const RunStatus *status, const Job *job)
{
    if (status->end_status)
        return status->end_status;
    if (store_tag(status->store)->baseline < 0)
        return "baseline";
    if (!job)
        return "proposing";
    return job->ticket.purpose == PURPOSE_SCORE   ? "training"
           : job->ticket.purpose == PURPOSE_FINAL ? "final"
           : job->ticket.purpose == PURPOSE_PROBE ? "probing"
                                                  : "confirming";
}

static void add_unless_zero(cJSON *json, const char *key, double number)
{
    cJSON_AddItemToObject(json, key, number != 0 ? cJSON_CreateNumber(number) : cJSON_CreateNull());
}

static void add_path(cJSON *json, const char *key, const RunStatus *status, const Job *job, const char *file)
{
    char *path = xformat("tags/%s/%s/%d/%s", status->store->name, JOBS_DIR, job->ticket.id, file);
    cJSON_AddStringToObject(json, key, path);
    free(path);
}

static void add_jobs(cJSON *json, const RunStatus *status)
{
    cJSON *jobs = cJSON_AddArrayToObject(json, "jobs");
    for (int i = 0; i < status->slots->count; i++) {
        const Job *job = status->slots->items[i].job;
        if (!job)
            continue;
        cJSON *item = cJSON_CreateObject();
        cJSON_AddNumberToObject(item, "slot", job->ticket.slot);
        cJSON_AddNumberToObject(item, "experiment", job->ticket.experiment);
        cJSON_AddStringToObject(item, "purpose", purpose_names[job->ticket.purpose]);
        cJSON_AddNumberToObject(item, "seed", (double)job->ticket.seed);
        cJSON_AddBoolToObject(item, "queued", job->state == JOB_QUEUED);
        cJSON_AddNumberToObject(item, "progress", job->progress);
        add_path(item, "events", status, job, JOB_EVENTS_FILE);
        add_path(item, "log", status, job, JOB_LOG_FILE);
        cJSON_AddItemToArray(jobs, item);
    }
}

static void add_results(cJSON *json, const RunStatus *status)
{
    const Tag *tag = store_tag(status->store);
    const Experiment *best = tag->best >= 0 ? store_experiment(status->store, tag->best) : NULL;
    Headline scores = headline_of(&status->store->journal, tag);
    add_unless_zero(json, "best_bpb", scores.best);
    add_unless_zero(json, "baseline_bpb", scores.baseline);
    add_unless_zero(json, "noise", review_noise(&status->store->journal, tag));
    cJSON_AddItemToObject(json, "best_commit", best ? cJSON_CreateString(best->commit.hex) : cJSON_CreateNull());
    Error why;
    if (best && status->end_status && best_model_check(&status->store->journal, tag, &why) < 0)
        cJSON_AddStringToObject(json, "best_model_missing", why.message);
    cJSON_AddNumberToObject(json, "total", tag->judged);
    cJSON_AddNumberToObject(json, "kept", tag->kept);
    cJSON_AddNumberToObject(json, "discarded", tag->discarded);
    cJSON_AddNumberToObject(json, "crashes", tag->crashes);
    add_unless_zero(json, "max", tag->max);
    bool checked = tag->final.seeds > 0 && tag->final.winner == tag->best;
    cJSON_AddItemToObject(json, "final",
                          checked ? record_write_fields(cJSON_CreateObject(), final_fields, &tag->final)
                                  : cJSON_CreateNull());
    cJSON_AddNumberToObject(json, "seconds", round(status_seconds(status) * 10) / 10);
    record_write_fields(json, spend_fields, &tag->spend);
}

cJSON *run_status_to_json(const RunStatus *status)
{
    const Tag *tag = store_tag(status->store);
    const Job *job = leading_job(status);
    const Experiment *current =
        store_experiment(status->store, job ? job->ticket.experiment : tag->experiments[tag->experiment_count - 1]);
    char host[256] = "";
    gethostname(host, sizeof host - 1);

    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "version", STATUS_VERSION);
    cJSON_AddNumberToObject(json, "pid", getpid());
    cJSON_AddStringToObject(json, "host", host);
    cJSON_AddBoolToObject(json, "alive", !status->end_status);
    cJSON_AddStringToObject(json, "started_at", clock_timestamp(status->started_at).text);
    cJSON_AddStringToObject(json, "last_updated", clock_timestamp(clock_wall()).text);
    cJSON_AddStringToObject(json, "dataset", tag->protocol.dataset);
    cJSON_AddStringToObject(json, "tag", tag->name);
    cJSON_AddStringToObject(json, "model", tag->model);
    cJSON_AddStringToObject(json, "status", phase_name(status, job));
    cJSON_AddStringToObject(json, "ending", status->ending ? status->ending : "");
    cJSON_AddNumberToObject(json, "experiment", current->number);
    cJSON_AddStringToObject(json, "description", current->description);
    cJSON_AddStringToObject(json, "hypothesis", current->hypothesis);
    add_results(json, status);
    add_jobs(json, status);
    return json;
}

void status_write(RunStatus *status)
{
    cJSON *json = run_status_to_json(status);
    const char *dir = status->store->journal.dir;
    char *paths[] = {tag_path(dir, status->store->name, STATUS_FILE), xformat("%s/%s", dir, STATUS_FILE)};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        Error ignored; // the next heartbeat tries again
        json_save(paths[i], json, &ignored);
        free(paths[i]);
    }
    cJSON_Delete(json);
    status->written = clock_now();
}

void status_show_progress(const RunStatus *status, double waited)
{
    const Job *job = leading_job(status);
    Buffer label = {0};
    if (job)
        buffer_printf(&label, "exp%d %s", job->ticket.experiment,
                      job->state == JOB_QUEUED ? "queued" : phase_name(status, job));
    else
        buffer_printf(&label, "waiting %.0f s for a proposal", waited);
    if (job && job->curve.count > 0)
        buffer_printf(&label, ", loss %.3f, %.0f tokens/s", job->curve.points[job->curve.count - 1].loss,
                      job->tokens_per_second);
    if (slots_running(status->slots) > 1)
        buffer_printf(&label, ", and %d more", slots_running(status->slots) - 1);
    activity_show_progress(&status->store->activity, job ? job->progress : 0, label.data);
    buffer_free(&label);
}

void status_say_results(const RunStatus *status)
{
    TagStore *store = status->store;
    const Tag *tag = store_tag(store);
    Activity *activity = &store->activity;
    activity_say(activity, "%s: %d experiment%s, %d kept, %d discarded, %d crashed", status->ending, tag->judged,
                 tag->judged == 1 ? "" : "s", tag->kept, tag->discarded, tag->crashes);
    if (tag->spend.requests > 0)
        activity_say(activity, "LLM: %lld request%s, %lld tokens in, %lld out, $%.2f", (long long)tag->spend.requests,
                     tag->spend.requests == 1 ? "" : "s", (long long)tag->spend.input_tokens,
                     (long long)tag->spend.output_tokens, tag->spend.dollars);
    if (tag->best < 0)
        return;
    bool on_branch = refs_branch_is_at_best(store);
    Headline scores = headline_of(&store->journal, tag);
    char baseline[48] = "";
    if (scores.baseline > 0)
        snprintf(baseline, sizeof baseline, " (baseline %.6f)", scores.baseline);
    activity_say(activity, "best: exp%d, val_bpb %.6f%s, %s%s", tag->best, scores.best, baseline,
                 on_branch ? "on the branch autoresearch/" : "at the commit ",
                 on_branch ? tag->name : store_experiment(store, tag->best)->commit.hex);
    Error missing;
    if (best_model_check(&store->journal, tag, &missing) < 0)
        activity_say(activity, "warning: %s", missing.message);
    Buffer final = {0};
    final_describe(&final, &tag->final);
    if (tag->final.seeds > 0 && tag->final.winner == tag->best)
        activity_say(activity, "%s", final.data);
    buffer_free(&final);
}
