#include "kernel_search/judge/benchmark.h"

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

Implementation *benchmark_add(Benchmark *benchmark, Implementation implementation)
{
    benchmark->implementations = array_grow(benchmark->implementations, benchmark->count, sizeof implementation);
    benchmark->implementations[benchmark->count] = implementation;
    return &benchmark->implementations[benchmark->count++];
}

int benchmark_add_incumbent(Benchmark *benchmark, const char *against, Error *err)
{
    const Task *task = &benchmark->task;
    if (against && strcmp(against, "cublaslt") == 0) {
        benchmark->has_incumbent = true;
        benchmark_add(benchmark, (Implementation){.library = LIBRARY_LT_TUNED});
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
    benchmark->has_incumbent = incumbent.source || incumbent.library;
    if (benchmark->has_incumbent)
        benchmark_add(benchmark, incumbent);
    free(baseline);
    return status;
}

typedef struct {
    Benchmark *benchmark;
    const Testbed *testbed;
} Building;

// The harness is built beside the implementations, as one more.
static int build_one(void *context, size_t index, int worker, Error *err)
{
    (void)worker;
    const Building *building = context;
    if (index == building->benchmark->count) {
        char *harness = NULL;
        int status = harness_build(&harness, building->testbed, err);
        free(harness);
        return status;
    }
    Implementation *who = &building->benchmark->implementations[index];
    return who->cubin_path || who->verdict
               ? 0
               : implementation_build(who, &building->benchmark->task, building->testbed, err);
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

static int plan_benchmark(Planner *p, Benchmark *benchmark, const char *program, Error *err)
{
    Schedule *s = &p->schedule;
    size_t *firsts = xcalloc(benchmark->count + 1, sizeof *firsts), count = 0; // of each implementation's turns
    int status = 0;
    for (Implementation *who = benchmark->implementations;
         status == 0 && who < benchmark->implementations + benchmark->count; who++) {
        if (!schedule_add_entry(s, who, &benchmark->task, p->testbed))
            continue;
        firsts[count++] = s->count;
        plan_turn(p, s->entry_count - 1, (ScheduledCall){.who = who, .program = program, .stage = STAGE_FIRST});
        for (int i = 0; status == 0 && !who->library && i < p->rules->unseen_shapes; i++) {
            Task unseen;
            status = task_vary(&unseen, &benchmark->task, &p->random, err);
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
    while (i < s->answered && s->turns[i].answer.outcome == CALL_RAN)
        i++;
    if (i == s->count)
        return 0;
    const Answer *answer = i < s->answered ? &s->turns[i].answer : NULL;
    Implementation *who = s->turns[i].who;
    if (!answer && (s->worker.state != PROCESS_SIGNALLED || s->worker.code != SIGALRM))
        return process_check(&s->worker, "the worker", err) < 0 ? -1 : fail(err, "the worker ended early");
    if (who->verdict != KERNEL_CORRECT)
        return 1;
    who->failed_at = s->entries[s->calls[i].entry].task;
    if (answer)
        implementation_reject(who, answer->outcome == CALL_FAULTED ? KERNEL_FAULT : KERNEL_LAUNCH_FAILED,
                              "%.251s (at %s)", answer->message, task_sizes_text(&who->failed_at).text);
    else
        implementation_reject(who, KERNEL_HANG, "a call took more than %u s (at %s)", testbed->timeout_seconds,
                              task_sizes_text(&who->failed_at).text);
    return 1;
}

// Returns whether anyone is left to judge.
static int check_field(const Benchmark *benchmarks, size_t count, Error *err)
{
    bool any = false;
    for (const Benchmark *benchmark = benchmarks; benchmark < benchmarks + count; benchmark++) {
        for (size_t i = 0; i < benchmark->count; i++) {
            const Implementation *who = &benchmark->implementations[i];
            bool incumbent = i == 0 && benchmark->has_incumbent;
            if (who->verdict != KERNEL_CORRECT && (incumbent || who->library))
                return fail(err, "%s fails %s (%s): %s", who->library ? library_name(who->library) : "the incumbent",
                            benchmark->task.name, kernel_verdict_name(who->verdict), who->reason.message);
            any |= who->verdict == KERNEL_CORRECT && (!incumbent || benchmark->count == 1);
        }
    }
    return any;
}

// Returns 1 if it has to be done again.
static int run_once(Benchmark *benchmarks, char **programs, size_t count, const Rules *rules, const Testbed *testbed,
                    Error *err)
{
    Planner planner = {.rules = rules, .testbed = testbed};
    int status = check_field(benchmarks, count, err);
    if (status <= 0)
        return status;
    if (getrandom(&planner.random, sizeof planner.random, 0) < 0)
        return fail_errno(err, "cannot draw a seed");
    for (size_t i = 0; status >= 0 && i < count; i++)
        status = plan_benchmark(&planner, &benchmarks[i], programs[i], err);
    if (status >= 0)
        status = schedule_run(&planner.schedule, &(Words){0}, testbed, err);
    if (status == 0)
        status = blame(&planner.schedule, testbed, err);
    for (size_t i = 0; status == 0 && i < count; i++)
        schedule_score(&planner.schedule, &benchmarks[i], testbed);
    schedule_free(&planner.schedule);
    return status == 0 && check_field(benchmarks, count, err) < 0 ? -1 : status;
}

int benchmarks_run(Benchmark *benchmarks, size_t count, const Rules *rules, const Testbed *testbed, Error *err)
{
    char **programs = xcalloc(count, sizeof *programs);
    int status = 1;
    for (size_t i = 0; status > 0 && i < count; i++) {
        const Task *task = &benchmarks[i].task;
        Building building = {&benchmarks[i], testbed};
        if (parallel_for(benchmarks[i].count + 1, parallel_default_threads(), build_one, &building, err) < 0 ||
            (task->kind == TASK_FOLDER && task_folder_build(&programs[i], task, testbed->confined, err) < 0))
            status = -1;
    }
    while (status > 0)
        status = run_once(benchmarks, programs, count, rules, testbed, err);
    for (size_t i = 0; i < count; i++)
        free(programs[i]);
    free(programs);
    return status;
}

double benchmark_speedup(const Benchmark *benchmark, const Implementation *implementation)
{
    return benchmark->has_incumbent && implementation->seconds > 0
               ? benchmark->implementations->seconds / implementation->seconds
               : 0;
}

void benchmark_free(Benchmark *benchmark)
{
    for (size_t i = 0; i < benchmark->count; i++)
        implementation_free(&benchmark->implementations[i]);
    free(benchmark->implementations);
    benchmark->implementations = NULL;
    benchmark->count = 0;
}
