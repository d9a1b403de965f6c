#include "kernel_search/search/remeasure.h"

#include "backends/cuda/jit/promoted.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/progress.h"

#include <stdlib.h>

static bool has_text(const cJSON *attempt, const char *key, const char *text)
{
    return strcmp(json_string(attempt, key, ""), text) == 0;
}

static bool is_measured(const Archive *archive, const Task *task, const char *source)
{
    for (const cJSON *attempt = archive->attempts->child; attempt; attempt = attempt->next)
        if (has_text(attempt, "task", task->name) && has_text(attempt, "source", source))
            return true;
    return false;
}

// One that failed when it was last measured again was correct before that, and may be so now.
static bool is_due(const cJSON *attempt, const Archive *archive, const Task *task, const Venue *venue)
{
    return has_text(attempt, "task", task->name) && has_text(attempt, "card", venue->card.chip) &&
           (json_bool(attempt, "correct", false) || json_get(attempt, "replaces")) && !attempt_is_replaced(attempt) &&
           !is_measured(archive, task, json_string(attempt, "source", ""));
}

// The new record keeps the story of the old one. What it cost is counted there.
static void inherit(cJSON *record, const cJSON *old)
{
    static const char *const keys[] = {"parent", "model", "reply"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (json_string(old, keys[i], NULL)) {
            cJSON_DeleteItemFromObjectCaseSensitive(record, keys[i]);
            cJSON_AddStringToObject(record, keys[i], json_string(old, keys[i], ""));
        }
    }
    cJSON_AddStringToObject(record, "replaces", json_string(old, "id", ""));
}

// `old` is the stale attempt with this source, or NULL.
static int measure(Archive *archive, const Task *task, const char *source, const cJSON *old, const char *against,
                   const Venue *venue, Error *err)
{
    Contest contest = {.task = *task};
    int status = contest_add_incumbent(&contest, against, err);
    const Contestant *who = contest_add(&contest, (Contestant){.source = xstrdup(source)});
    if (status == 0)
        status = contests_run(&contest, 1, &full_rules, venue, err);
    if (status == 0) {
        cJSON *record = attempt_record(&contest, who, json_string(old, "origin", "promote"), venue);
        if (old)
            inherit(record, old);
        progress_note("%s: measured a stored kernel again, as %s: %s", task->name, json_string(record, "id", ""),
                      kernel_verdict_name(who->verdict));
        status = archive_append(archive, record, err);
    }
    contest_free(&contest);
    return status;
}

int remeasure_attempts(Archive *archive, const Task *task, const char *against, const Venue *venue, Error *err)
{
    int status = 0;
    for (const cJSON *old = archive->stale->child; status == 0 && old; old = old->next)
        if (is_due(old, archive, task, venue))
            status = measure(archive, task, json_string(old, "source", ""), old, against, venue, err);
    return status;
}

int remeasure_promoted(Archive *archive, const Task *task, const Venue *venue, Error *err)
{
    Promoted *all = NULL;
    size_t count = promoted_load(&all, &venue->card);
    int status = 0;
    for (size_t i = 0; status == 0 && i < count; i++)
        if (all[i].source && strcmp(all[i].task.name, task->name) == 0 && !is_measured(archive, task, all[i].source))
            status = measure(archive, task, all[i].source, NULL, NULL, venue, err);
    promoted_free(all, count);
    return status;
}
