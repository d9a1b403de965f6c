// Where a job's trainer runs. For agent/jobs/job.c alone.
#pragma once

#include "agent/jobs/job.h"

struct Executor {
    // `command` is the whole command line. On failure job.c ends the job with the message.
    int (*start)(Job *job, const Words *command, const Words *environment, Error *err);
    // Brings job->state up to date, ending the job with job_exited or job_end.
    void (*poll)(Job *job);
    void (*cancel)(Job *job);
    // True if a job that an earlier run started may still be going, and can be polled.
    bool (*reattach)(Job *job);
};

extern const Executor executor_local, executor_slurm;

void job_end(Job *job, Outcome outcome, const char *format, ...) PRINTF_LIKE(3);
// `signal_number` is 0 if the trainer exited by itself.
void job_exited(Job *job, int exit_status, int signal_number);
