// Kernels whose figures are stale are judged again.
#include "backends/cuda/jit/promoted.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/progress.h"
#include "kernel_search/search/search.h"

static bool is_measured(const Archive *archive, const Task *task, const char *source)
{
    for (const cJSON *attempt = archive->attempts->child; attempt; attempt = attempt->next)
        if (json_is(attempt, "task", task->name) && json_is(attempt, "source", source))
            return true;
    return false;
}

// One that failed when it was last measured again was correct before that, and may be so now.
static bool is_due(const cJSON *attempt, const Archive *archive, const Task *task, const Testbed *testbed)
{
    return json_is(attempt, "task", task->name) && json_is(attempt, "card", testbed->card.chip) &&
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
                   const Testbed *testbed, Error *err)
{
    cJSON *record;
    KernelSearch search = {.testbed = testbed, .against = against};
    if (kernel_judge(&record, &search, task, xstrdup(source), json_string(old, "origin", "promote"), err) < 0)
        return -1;
    if (old)
        inherit(record, old);
    progress_note("%s: measured a stored kernel again, as %s: %s", task->name, json_string(record, "id", ""),
                  json_string(record, "verdict", ""));
    return archive_append(archive, record, err);
}

int remeasure_attempts(Archive *archive, const Task *task, const char *against, const Testbed *testbed, Error *err)
{
    int status = 0;
    for (const cJSON *old = archive->stale->child; status == 0 && old; old = old->next)
        if (is_due(old, archive, task, testbed))
            status = measure(archive, task, json_string(old, "source", ""), old, against, testbed, err);
    return status;
}

int remeasure_promoted(Archive *archive, const Task *task, const Testbed *testbed, Error *err)
{
    Promoted *all = NULL;
    size_t count = promoted_load(&all, &testbed->card);
    int status = 0;
    for (size_t i = 0; status == 0 && i < count; i++)
        if (all[i].source && strcmp(all[i].task.name, task->name) == 0 && !is_measured(archive, task, all[i].source))
            status = measure(archive, task, all[i].source, NULL, NULL, testbed, err);
    promoted_free(all, count);
    return status;
}
