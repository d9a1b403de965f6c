// The trainer as a child process, which dies with this one.
#include "agent/jobs/executor.h"

#include "base/memory.h"

#include <stdlib.h>

static int start(Job *job, const Words *command, const Words *environment, Error *err)
{
    char *log = xformat("%s/%s", job->dir, JOB_LOG_FILE);
    ProcessOptions options = {
        .argv = command->items,
        .environment = job->launch->launcher ? ENV_NO_KEYS : ENV_CLEAN, // a launcher may need anything
        .extra_env = environment->items,
        .out = OUTPUT_LOG,
        .errors = OUTPUT_LOG,
        .log_path = log,
    };
    job->state = JOB_RUNNING;
    int status = process_start(&job->process, &options, err);
    free(log);
    return status;
}

static void poll_child(Job *job)
{
    if (!process_wait(&job->process, 0))
        return;
    bool signalled = job->process.state == PROCESS_SIGNALLED;
    job_exited(job, signalled ? 0 : job->process.code, signalled ? job->process.code : 0);
}

static void cancel(Job *job)
{
    process_free(&job->process);
    job->process = (Process){0};
}

static bool reattach(Job *job)
{
    (void)job;
    return false;
}

const Executor executor_local = {start, poll_child, cancel, reattach};
