// A training's way through the parts: the judge's order becomes a job, and a job that has ended becomes a record.
#pragma once

#include "agent/judge/referee.h"
#include "agent/loop/faults.h"
#include "agent/loop/run.h"

// What it points to must outlive it.
typedef struct {
    const RunOptions *options;
    const TagBase *base;
    const Faults *faults;
    TagStore *store;
    Slots *slots;
    Referee *referee;
    int next_job;
    bool warned_repeats; // private
} Trainings;

// Takes over the jobs that an earlier run left.
int trainings_adopt(Trainings *trainings, Error *err);
int trainings_start(Trainings *trainings, int slot, TrainingOrder order, Error *err);
// `probe` has its seed and its commit, whose source has been vetted.
int trainings_start_probe(Trainings *trainings, int slot, const Probe *probe, Error *err);
// Polls, stops what is hopeless and records what has ended. Returns how many ended.
int trainings_collect(Trainings *trainings, Error *err);
