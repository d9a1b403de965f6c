#include "kernel_search/judge/comparison.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "kernel_search/judge/schedule.h"
#include "kernel_search/task/task_folder.h"
#include "kernel_search/task/toolchain.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/random.h>

const Rules full_rules = {.rounds = 25, .unseen_shapes = 4};

Implementation *comparison_add(Comparison *comparison, Implementation implementation)
{
    comparison->implementations = array_grow(comparison->implementations, comparison->count, sizeof implementation);
    comparison->implementations[comparison->count] = implementation;
    return &comparison->implementations[comparison->count++];
}

int comparison_add_incumbent(Comparison *comparison, const char *against, Error *err)
{
    const Task *task = &comparison->task;
    if (against && strcmp(against, "cublaslt") == 0) {
        comparison->has_incumbent = true;
        comparison_add(comparison, (Implementation){.library = LIBRARY_LT_TUNED});
        return library_can(LIBRARY_LT_TUNED, task) ? 0 : fail(err, "cuBLASLt cannot do %s in this build", task->name);
    }
    char *baseline = xformat("%s/baseline.cu", task->name);
    if (!against && task->kind == TASK_FOLDER && path_exists(baseline))
        against = baseline;
    Implementation incumbent = {0};
    int status = against ? toolchain_read_source(&incumbent.source, against, err) : 0;
    if (!against)
        incumbent.library = library_can(LIBRARY_TRAINER, task)    ? LIBRARY_TRAINER
                            : library_can(LIBRARY_LT_TUNED, task) ? LIBRARY_LT_TUNED
                                                                  : LIBRARY_NONE;
    comparison->has_incumbent = incumbent.source || incumbent.library;
    if (comparison->has_incumbent)
        comparison_add(comparison, incumbent);
    free(baseline);
    return status;
}

typedef struct {
    Comparison *comparison;
    const Testbed *testbed;
} Building;

// The harness is built beside the implementations, as one more.
static int build_one(void *context, size_t index, int worker, Error *err)
{
    (void)worker;
    const Building *building = context;
    if (index == building->comparison->count) {
        char *harness = NULL;
        int status = harness_build(&harness, building->testbed, err);
        free(harness);
        return status;
    }
    Implementation *who = &building->comparison->implementations[index];
    return who->cubin_path || who->verdict
               ? 0
               : implementation_build(who, &building->comparison->task, building->testbed, err);
}

int comparison_build(Comparison *comparison, const Testbed *testbed, Error *err)
{
    return parallel_for(comparison->count + 1, parallel_default_threads(), build_one, &(Building){comparison, testbed},
                        err);
}

typedef struct {
    Schedule schedule;
    const Rules *rules;
    const Testbed *testbed;
    Random random;
} Planner;

static void plan_turn(Planner *p, size_t entry, ScheduledCall turn)
{
    WorkerCall call = {.entry = entry, .seed = random_next(&p->random), .compared = true};
    call.in_place = p->rules->in_place && !turn.who->library;
    if (turn.stage == STAGE_TIMED)
        call.pause_seconds = -p->rules->mean_pause_seconds * log(1 - random_uniform(&p->random));
    schedule_add_turn(&p->schedule, call, turn);
}

static int plan_comparison(Planner *p, Comparison *comparison, const char *program, Error *err)
{
    Schedule *s = &p->schedule;
    size_t *firsts = xcalloc(comparison->count + 1, sizeof *firsts), count = 0; // of each implementation's turns
    int status = 0;
    for (Implementation *who = comparison->implementations;
         status == 0 && who < comparison->implementations + comparison->count; who++) {
        if (!schedule_add_entry(s, who, &comparison->task, p->testbed))
            continue;
        firsts[count++] = s->count;
        plan_turn(p, s->entry_count - 1, (ScheduledCall){.who = who, .program = program, .stage = STAGE_FIRST});
        for (int i = 0; status == 0 && !who->library && i < p->rules->unseen_shapes; i++) {
            Task unseen;
            status = task_vary(&unseen, &comparison->task, &p->random, err);
            if (status == 0 && schedule_add_entry(s, who, &unseen, p->testbed))
                plan_turn(p, s->entry_count - 1,
                          (ScheduledCall){.who = who, .program = program, .stage = STAGE_UNSEEN});
        }
    }
    for (int round = 0; round < p->rules->rounds; round++) {
        random_shuffle(&p->random, firsts, count, sizeof *firsts);
        for (size_t i = 0; i < count; i++)
            plan_turn(p, s->calls[firsts[i]].entry,
                      (ScheduledCall){.who = s->turns[firsts[i]].who, .program = program, .stage = STAGE_TIMED});
    }
    free(firsts);
    return status;
}

// Returns 1 if an implementation ended the worker, and now has its verdict; 0 if every call was answered.
static int blame(const Schedule *s, const Testbed *testbed, Error *err)
{
    size_t i = 0;
    while (i < s->count && s->turns[i].answered && s->turns[i].answer.outcome == CALL_RAN)
        i++;
    if (i == s->count)
        return 0;
    const Answer *answer = s->turns[i].answered ? &s->turns[i].answer : NULL;
    Implementation *who = s->turns[i].who;
    if (!answer && (s->worker.state != PROCESS_SIGNALLED || s->worker.code != SIGALRM))
        return process_check(&s->worker, "the worker", err) < 0 ? -1 : fail(err, "the worker ended early");
    if (who->verdict != KERNEL_CORRECT)
        return 1;
    Buffer sizes = {0};
    who->failed_at = s->entries[s->calls[i].entry].task;
    task_append_sizes(&sizes, &who->failed_at);
    if (answer)
        implementation_reject(who, answer->outcome == CALL_FAULTED ? KERNEL_FAULT : KERNEL_LAUNCH_FAILED,
                              "%.251s (at %s)", answer->message, buffer_text(&sizes));
    else
        implementation_reject(who, KERNEL_HANG, "a call took more than %u s (at %s)", testbed->timeout_seconds,
                              buffer_text(&sizes));
    buffer_free(&sizes);
    return 1;
}

// Returns whether anyone is left to judge.
static int check_field(const Comparison *comparisons, size_t count, Error *err)
{
    bool any = false;
    for (const Comparison *comparison = comparisons; comparison < comparisons + count; comparison++) {
        for (size_t i = 0; i < comparison->count; i++) {
            const Implementation *who = &comparison->implementations[i];
            bool incumbent = i == 0 && comparison->has_incumbent;
            if (who->verdict != KERNEL_CORRECT && (incumbent || who->library))
                return fail(err, "%s fails %s (%s): %s", who->library ? library_name(who->library) : "the incumbent",
                            comparison->task.name, kernel_verdict_name(who->verdict), who->reason.message);
            any |= who->verdict == KERNEL_CORRECT && (!incumbent || comparison->count == 1);
        }
    }
    return any;
}

// Returns 1 if it has to be done again.
static int run_once(Comparison *comparisons, char **programs, size_t count, const Rules *rules, const Testbed *testbed,
                    Error *err)
{
    Planner planner = {.rules = rules, .testbed = testbed};
    int status = check_field(comparisons, count, err);
    if (status <= 0)
        return status;
    if (getrandom(&planner.random, sizeof planner.random, 0) < 0)
        return fail_errno(err, "cannot draw a seed");
    for (size_t i = 0; status >= 0 && i < count; i++)
        status = plan_comparison(&planner, &comparisons[i], programs[i], err);
    if (status >= 0)
        status = schedule_run(&planner.schedule, &(Words){0}, testbed, err);
    if (status == 0)
        status = blame(&planner.schedule, testbed, err);
    for (size_t i = 0; status == 0 && i < count; i++)
        schedule_score(&planner.schedule, &comparisons[i], testbed);
    schedule_free(&planner.schedule);
    return status == 0 && check_field(comparisons, count, err) < 0 ? -1 : status;
}

int comparisons_run(Comparison *comparisons, size_t count, const Rules *rules, const Testbed *testbed, Error *err)
{
    char **programs = xcalloc(count, sizeof *programs);
    int status = 1;
    for (size_t i = 0; status > 0 && i < count; i++) {
        const Task *task = &comparisons[i].task;
        if (comparison_build(&comparisons[i], testbed, err) < 0 ||
            (task->kind == TASK_FOLDER && task_folder_build(&programs[i], task, testbed->confined, err) < 0))
            status = -1;
    }
    while (status > 0)
        status = run_once(comparisons, programs, count, rules, testbed, err);
    for (size_t i = 0; i < count; i++)
        free(programs[i]);
    free(programs);
    return status;
}

double comparison_speedup(const Comparison *comparison, const Implementation *implementation)
{
    return comparison->has_incumbent && implementation->seconds > 0
               ? comparison->implementations->seconds / implementation->seconds
               : 0;
}

void comparison_free(Comparison *comparison)
{
    for (size_t i = 0; i < comparison->count; i++)
        implementation_free(&comparison->implementations[i]);
    free(comparison->implementations);
    comparison->implementations = NULL;
    comparison->count = 0;
}
