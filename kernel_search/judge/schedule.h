// The calls of one worker, and what came of each. Private to the judge.
#pragma once

#include "base/process.h"
#include "kernel_search/judge/benchmark.h"
#include "kernel_search/judge/worker.h"

typedef enum { STAGE_FIRST, STAGE_UNSEEN, STAGE_TIMED } JudgeStage;

typedef struct {
    Implementation *who;
    const char *program; // a folder task's reference
    JudgeStage stage;
    Answer answer;  // with the tallies of a folder's task too
    size_t outputs; // where those of a folder's task are in the worker's output, until they are compared
} ScheduledCall;

// Start as {0}; turns[i] goes with calls[i].
typedef struct {
    WorkerEntry *entries;
    WorkerCall *calls;
    ScheduledCall *turns;
    size_t entry_count, count, answered; // fewer than `count` are answered if the worker ended first
    Process worker;
} Schedule;

// False, with a verdict, if the implementation cannot run at this shape.
bool schedule_add_entry(Schedule *schedule, Implementation *who, const Task *task, const Testbed *testbed);
void schedule_add_turn(Schedule *schedule, WorkerCall call, ScheduledCall turn);
// Runs the worker to its end, as the last words of `tool` if that has any, and takes the answers that come.
int schedule_run(Schedule *schedule, const Words *tool, const Testbed *testbed, Error *err);
void schedule_free(Schedule *schedule);

// In scoring.c. Gives one benchmark's verdicts and times.
void schedule_score(const Schedule *schedule, Benchmark *benchmark, const Testbed *testbed);
