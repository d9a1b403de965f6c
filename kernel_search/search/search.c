#include "kernel_search/search/search.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/progress.h"
#include "kernel_search/search/prompt.h"
#include "kernel_search/task/toolchain.h"

int kernel_judge(cJSON **record, const KernelSearch *search, const Task *task, char *source, const char *origin,
                 Error *err)
{
    Benchmark benchmark = {.task = *task};
    int status = benchmark_add_incumbent(&benchmark, search->against, err);
    Implementation *who = benchmark_add(&benchmark, (Implementation){.source = source});
    if (strlen(source) > KERNEL_SOURCE_MAX_BYTES)
        implementation_reject(who, KERNEL_COMPILE_ERROR, "the file has more than %d bytes", KERNEL_SOURCE_MAX_BYTES);
    if (status == 0)
        status = benchmarks_run(&benchmark, 1, &full_rules, search->testbed, err);
    if (status == 0 && search->use_tools)
        implementation_diagnose(who, task, search->testbed);
    *record = status == 0 ? attempt_record(&benchmark, who, origin, search->testbed) : NULL;
    benchmark_free(&benchmark);
    return status;
}

// Runs the incumbent alone, so that a card, compiler or reference that does not work shows before any tokens are spent.
static int rehearse(const KernelSearch *search, const Task *task, Error *err)
{
    Benchmark benchmark = {.task = *task};
    int status = benchmark_add_incumbent(&benchmark, search->against, err);
    if (status == 0)
        status = benchmarks_run(&benchmark, 1, &(Rules){.rounds = 1}, search->testbed, err);
    benchmark_free(&benchmark);
    return status;
}

static double seconds_left(const KernelSearch *search)
{
    return search->max_hours > 0 ? search->started + 3600 * search->max_hours - clock_now() : INFINITY;
}

static bool reached_cap(const KernelSearch *search)
{
    bool spent = llm_capped(search->llm), late = seconds_left(search) <= 0;
    if (spent || late)
        progress_note("Reached --max-%s", spent ? "dollars" : "hours");
    return spent || late;
}

static int take_reply(KernelSearch *search, KernelQuestion *question, const cJSON *parent, const LlmReply *reply,
                      Error *err)
{
    cJSON *record;
    search->rest_seconds = 0;
    const char *text = buffer_text(&reply->text);
    if (kernel_judge(&record, search, question->task, kernel_reply_source(text), "llm", err) < 0)
        return -1;
    if (parent)
        cJSON_ReplaceItemInObjectCaseSensitive(record, "parent", cJSON_CreateString(json_string(parent, "id", "")));
    cJSON_AddStringToObject(record, "model", llm_model(search->llm));
    cJSON_AddNumberToObject(record, "dollars", reply->usage.dollars);
    cJSON_AddStringToObject(record, "reply", text);
    Buffer feedback = {0};
    attempt_append_feedback(&feedback, record);
    progress_note("turn %d, %s, %.*s", question->turn + 1, json_string(record, "id", ""),
                  (int)strcspn(feedback.data, "\n"), feedback.data);
    buffer_free(&feedback);
    question->last = record;
    return archive_append(search->archive, record, err);
}

// A turn without a kernel is lost; only a fault that asking again cannot mend ends the search.
static int bear_failure(KernelSearch *search, KernelQuestion *question, const LlmReply *reply, const Error *why)
{
    if (reply->outcome == LLM_LASTING || reply->outcome == LLM_CANCELLED)
        return -1;
    if (reply->outcome == LLM_TOO_LONG && question->examples == 0)
        return -1;
    if (reply->outcome == LLM_TOO_LONG)
        question->examples /= 2;
    progress_note("turn %d, no kernel: %s", question->turn + 1, why->message);
    if (reply->outcome == LLM_OUTAGE && !llm_capped(search->llm) && question->turn + 1 < search->turns) {
        double seconds = fmax(0, fmin(llm_next_rest(&search->rest_seconds, reply->retry_after), seconds_left(search)));
        progress_note("The LLM is tried again in %.0f s", seconds);
        clock_sleep(seconds);
    }
    return 0;
}

int kernel_search(KernelSearch *search, const Task *task, const cJSON *start, Error *err)
{
    Buffer system = {0};
    kernel_prompt_system(&system, search->testbed->card.capability == 90);
    KernelQuestion question = {task,
                               &search->testbed->card,
                               search->archive,
                               start,
                               search->hint,
                               .examples = MAX_EXAMPLES,
                               .against_trainer = !search->against};
    int status = rehearse(search, task, err);
    for (; status == 0 && question.turn < search->turns && !reached_cap(search); question.turn++) {
        Buffer user = {0};
        LlmReply reply = {0};
        Error why;
        const cJSON *parent = kernel_prompt_user(&user, &question);
        if (llm_ask(&reply, search->llm, &(LlmRequest){system.data, .user = user.data}, &why) == 0)
            status = take_reply(search, &question, parent, &reply, err);
        else if (bear_failure(search, &question, &reply, &why) < 0)
            status = fail(err, "%s", why.message);
        llm_reply_free(&reply);
        buffer_free(&user);
    }
    buffer_free(&system);
    return status;
}
