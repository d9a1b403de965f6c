#include "kernel_search/judge/contest.h"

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

Contestant *contest_add(Contest *contest, Contestant contestant)
{
    contest->contestants = array_grow(contest->contestants, contest->count, sizeof contestant);
    contest->contestants[contest->count] = contestant;
    return &contest->contestants[contest->count++];
}

int contest_add_incumbent(Contest *contest, const char *against, Error *err)
{
    const Task *task = &contest->task;
    if (against && strcmp(against, "cublaslt") == 0) {
        contest->has_incumbent = true;
        contest_add(contest, (Contestant){.library = LIBRARY_LT_TUNED});
        return library_can(LIBRARY_LT_TUNED, task) ? 0 : fail(err, "cuBLASLt cannot do %s in this build", task->name);
    }
    char *baseline = xformat("%s/baseline.cu", task->name);
    if (!against && task->kind == TASK_FOLDER && path_exists(baseline))
        against = baseline;
    Contestant incumbent = {0};
    int status = against ? toolchain_read_source(&incumbent.source, against, err) : 0;
    if (!against)
        incumbent.library = library_can(LIBRARY_TRAINER, task)    ? LIBRARY_TRAINER
                            : library_can(LIBRARY_LT_TUNED, task) ? LIBRARY_LT_TUNED
                                                                  : LIBRARY_NONE;
    contest->has_incumbent = incumbent.source || incumbent.library;
    if (contest->has_incumbent)
        contest_add(contest, incumbent);
    free(baseline);
    return status;
}

typedef struct {
    Contest *contest;
    const Venue *venue;
} Building;

// The harness is built beside the contestants, as one more.
static int build_one(void *context, size_t index, int worker, Error *err)
{
    (void)worker;
    const Building *building = context;
    if (index == building->contest->count) {
        char *harness = NULL;
        int status = harness_build(&harness, building->venue, err);
        free(harness);
        return status;
    }
    Contestant *who = &building->contest->contestants[index];
    return who->cubin_path || who->verdict ? 0 : contestant_build(who, &building->contest->task, building->venue, err);
}

int contest_build(Contest *contest, const Venue *venue, Error *err)
{
    return parallel_for(contest->count + 1, parallel_default_threads(), build_one, &(Building){contest, venue}, err);
}

typedef struct {
    Schedule schedule;
    const Rules *rules;
    const Venue *venue;
    Random random;
} Planner;

static void plan_turn(Planner *p, size_t entry, Turn turn)
{
    WorkerCall call = {.entry = entry, .seed = random_next(&p->random), .compared = true};
    call.in_place = p->rules->in_place && !turn.who->library;
    if (turn.stage == STAGE_TIMED)
        call.pause_seconds = -p->rules->mean_pause_seconds * log(1 - random_uniform(&p->random));
    schedule_add_turn(&p->schedule, call, turn);
}

static int plan_contest(Planner *p, Contest *contest, const char *program, Error *err)
{
    Schedule *s = &p->schedule;
    size_t *firsts = xcalloc(contest->count + 1, sizeof *firsts), count = 0; // of each contestant's turns
    int status = 0;
    for (Contestant *who = contest->contestants; status == 0 && who < contest->contestants + contest->count; who++) {
        if (!schedule_add_entry(s, who, &contest->task, p->venue))
            continue;
        firsts[count++] = s->count;
        plan_turn(p, s->entry_count - 1, (Turn){.who = who, .program = program, .stage = STAGE_FIRST});
        for (int i = 0; status == 0 && !who->library && i < p->rules->unseen_shapes; i++) {
            Task unseen;
            status = task_vary(&unseen, &contest->task, &p->random, err);
            if (status == 0 && schedule_add_entry(s, who, &unseen, p->venue))
                plan_turn(p, s->entry_count - 1, (Turn){.who = who, .program = program, .stage = STAGE_UNSEEN});
        }
    }
    for (int round = 0; round < p->rules->rounds; round++) {
        random_shuffle(&p->random, firsts, count, sizeof *firsts);
        for (size_t i = 0; i < count; i++)
            plan_turn(p, s->calls[firsts[i]].entry,
                      (Turn){.who = s->turns[firsts[i]].who, .program = program, .stage = STAGE_TIMED});
    }
    free(firsts);
    return status;
}

// Returns 1 if a contestant ended the worker, and now has its verdict; 0 if every call was answered.
static int blame(const Schedule *s, const Venue *venue, Error *err)
{
    size_t i = 0;
    while (i < s->count && s->turns[i].answered && s->turns[i].answer.outcome == CALL_RAN)
        i++;
    if (i == s->count)
        return 0;
    const Answer *answer = s->turns[i].answered ? &s->turns[i].answer : NULL;
    Contestant *who = s->turns[i].who;
    if (!answer && (s->worker.state != PROCESS_SIGNALLED || s->worker.code != SIGALRM))
        return process_check(&s->worker, "the worker", err) < 0 ? -1 : fail(err, "the worker ended early");
    if (who->verdict != KERNEL_CORRECT)
        return 1;
    Buffer sizes = {0};
    who->failed_at = s->entries[s->calls[i].entry].task;
    task_append_sizes(&sizes, &who->failed_at);
    if (answer)
        contestant_reject(who, answer->outcome == CALL_FAULTED ? KERNEL_FAULT : KERNEL_LAUNCH_FAILED, "%.251s (at %s)",
                          answer->message, buffer_text(&sizes));
    else
        contestant_reject(who, KERNEL_HANG, "a call took more than %u s (at %s)", venue->timeout_seconds,
                          buffer_text(&sizes));
    buffer_free(&sizes);
    return 1;
}

// Returns whether anyone is left to judge.
static int check_field(const Contest *contests, size_t count, Error *err)
{
    bool any = false;
    for (const Contest *contest = contests; contest < contests + count; contest++) {
        for (size_t i = 0; i < contest->count; i++) {
            const Contestant *who = &contest->contestants[i];
            bool incumbent = i == 0 && contest->has_incumbent;
            if (who->verdict != KERNEL_CORRECT && (incumbent || who->library))
                return fail(err, "%s fails %s (%s): %s", who->library ? library_name(who->library) : "the incumbent",
                            contest->task.name, kernel_verdict_name(who->verdict), who->reason.message);
            any |= who->verdict == KERNEL_CORRECT && (!incumbent || contest->count == 1);
        }
    }
    return any;
}

// Returns 1 if it has to be done again.
static int run_once(Contest *contests, char **programs, size_t count, const Rules *rules, const Venue *venue,
                    Error *err)
{
    Planner planner = {.rules = rules, .venue = venue};
    int status = check_field(contests, count, err);
    if (status <= 0)
        return status;
    if (getrandom(&planner.random, sizeof planner.random, 0) < 0)
        return fail_errno(err, "cannot draw a seed");
    for (size_t i = 0; status >= 0 && i < count; i++)
        status = plan_contest(&planner, &contests[i], programs[i], err);
    if (status >= 0)
        status = schedule_run(&planner.schedule, &(Words){0}, venue, err);
    if (status == 0)
        status = blame(&planner.schedule, venue, err);
    for (size_t i = 0; status == 0 && i < count; i++)
        schedule_score(&planner.schedule, &contests[i], venue);
    schedule_free(&planner.schedule);
    return status == 0 && check_field(contests, count, err) < 0 ? -1 : status;
}

int contests_run(Contest *contests, size_t count, const Rules *rules, const Venue *venue, Error *err)
{
    char **programs = xcalloc(count, sizeof *programs);
    int status = 1;
    for (size_t i = 0; status > 0 && i < count; i++) {
        const Task *task = &contests[i].task;
        if (contest_build(&contests[i], venue, err) < 0 ||
            (task->kind == TASK_FOLDER && task_folder_build(&programs[i], task, venue->confined, err) < 0))
            status = -1;
    }
    while (status > 0)
        status = run_once(contests, programs, count, rules, venue, err);
    for (size_t i = 0; i < count; i++)
        free(programs[i]);
    free(programs);
    return status;
}

double contest_speedup(const Contest *contest, const Contestant *contestant)
{
    return contest->has_incumbent && contestant->seconds > 0 ? contest->contestants->seconds / contestant->seconds : 0;
}

void contest_free(Contest *contest)
{
    for (size_t i = 0; i < contest->count; i++)
        contestant_free(&contest->contestants[i]);
    free(contest->contestants);
    contest->contestants = NULL;
    contest->count = 0;
}
