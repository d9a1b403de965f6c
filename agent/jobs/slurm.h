// The trainer as a Slurm batch job. For agent/jobs/job.c alone.
#pragma once

#include "agent/jobs/job.h"

// `command` is the whole command line.
int slurm_start(Job *job, const Words *command, const Words *environment, Error *err);
// Brings job->state up to date, ending the job with job_exited or job_end.
void slurm_poll(Job *job);
void slurm_cancel(const Job *job);
// True if a job that an earlier run started may still be going, and can be polled.
bool slurm_reattach(Job *job);

void job_end(Job *job, Outcome outcome, const char *format, ...) PRINTF_LIKE(3);
// `signal_number` is 0 if the trainer exited by itself.
void job_exited(Job *job, int exit_status, int signal_number);
