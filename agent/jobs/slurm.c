// A job runs on a node that sees the same files. It is known by a name that follows from its folder and ticket, not by
// its id, so neither a lost reply nor a restart can lose or double it.
#include "agent/jobs/slurm.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SCRIPT_FILE "script.sh"
#define EXIT_FILE "exit"

enum {
    QUERY_SECONDS = 5,       // between calls to the controller, which a whole cluster shares
    COMMAND_SECONDS = 60,    // for one such call
    PATIENCE_SECONDS = 3600, // with a controller that is down or a queue that is full
};

static void add_name(Words *words, const char *option, const Job *job)
{
    char *dir = realpath(job->dir, NULL), *key = xformat("%s %s", dir ? dir : job->dir, job->ticket.commit.hex);
    words_addf(words, "%s=autoresearch-exp%d-%.12s", option, job->ticket.experiment, sha256_of(key, strlen(key)).hex);
    free(key);
    free(dir);
}

// `list` ends with NULL, or is NULL.
static void add_all(Words *words, char *const *list)
{
    while (list && *list)
        words_add(words, *list++);
}

// Variables that would hide our job from squeue or scancel, or make sbatch wait, start several, or split the log.
#define MISLEADING "@(SQUEUE_|SCANCEL_|SBATCH_WAIT=|SBATCH_ARRAY_INX=|SBATCH_ERROR=)*"

// Runs and frees `words`. `out`, if given, gets what the command printed.
static int call_slurm(Buffer *out, Words *words, Error *err)
{
    Words argv = {0};
    words_add(&argv, "env");
    for (char **entry = environ; *entry; entry++) {
        if (fnmatch(MISLEADING, *entry, FNM_EXTMATCH) == 0)
            words_addf(&argv, "--unset=%.*s", (int)strcspn(*entry, "="), *entry);
    }
    add_all(&argv, words->items);
    Process process;
    ProcessOptions options = {.argv = argv.items, .environment = ENV_NO_KEYS, .timeout_seconds = COMMAND_SECONDS};
    int status = process_run(&process, &options, err) < 0 ? -1 : process_check(&process, words->items[0], err);
    words_free(&argv);
    if (out)
        buffer_puts(out, buffer_text(&process.out));
    process_free(&process);
    words_free(words);
    return status;
}

// The cluster that sbatch was told to use, or NULL. squeue and scancel do not read SBATCH_CLUSTERS.
static const char *chosen_clusters(const Launch *launch)
{
    const char *clusters = env_text("SLURM_CLUSTERS") ? NULL : env_text("SBATCH_CLUSTERS");
    for (size_t i = 0; i < launch->slurm_options.count; i++) {
        const char *option = launch->slurm_options.items[i];
        if (!strcmp(option, "-M") || !strcmp(option, "--clusters") || !strcmp(option, "--cluster"))
            clusters = launch->slurm_options.items[i + 1];
        else if (text_starts_with(option, "--clusters=") || text_starts_with(option, "--cluster="))
            clusters = strchr(option, '=') + 1;
        else if (text_starts_with(option, "-M"))
            clusters = option + 2;
    }
    return clusters;
}

static Words command_for(const char *program, const Job *job)
{
    Words words = {0};
    words_add(&words, program);
    add_name(&words, "--name", job);
    if (chosen_clusters(job->launch))
        words_addf(&words, "--clusters=%s", chosen_clusters(job->launch));
    return words;
}

typedef enum { QUEUE_UNKNOWN, QUEUE_ABSENT, QUEUE_WAITING, QUEUE_RUNNING } QueueState;

// Slurm prints a flag such as STOPPED in place of the state, and releases add flags. So the ends are listed, and any
// other word is a job that may yet run.
static QueueState read_state(const char *line)
{
    const char *ends = "@(COMPLETED|CANCELLED|FAILED|TIMEOUT|NODE_FAIL|PREEMPTED|BOOT_FAIL|DEADLINE|OUT_OF_MEMORY)";
    if (!line[0] || text_starts_with(line, "CLUSTER:") || fnmatch(ends, line, FNM_EXTMATCH) == 0)
        return QUEUE_ABSENT;
    return strcmp(line, "RUNNING") == 0 ? QUEUE_RUNNING : QUEUE_WAITING;
}

// Earlier tries of the job have its name too, so the liveliest counts.
static QueueState ask_queue(const Job *job)
{
    Words words = command_for("squeue", job);
    add_all(&words, (char *[]){"--noheader", "--states=all", "--all", "--format=%T", NULL});
    Buffer states = {0};
    Error ignored;
    QueueState found = call_slurm(&states, &words, &ignored) == 0 ? QUEUE_ABSENT : QUEUE_UNKNOWN;
    char *rest = found == QUEUE_ABSENT ? states.data : NULL;
    for (const char *line; (line = strsep(&rest, "\n"));)
        found = read_state(line) > found ? read_state(line) : found;
    buffer_free(&states);
    return found;
}

static bool may_pass(const char *refusal)
{
    const char *signs = "*@(Unable to contact|timed out|temporarily|MaxSubmit|Zero Bytes|ran past|Transport endpoint|"
                        "standby mode|Rate limit exceeded|Communication connection failure|shutting down)*";
    return fnmatch(signs, refusal, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

// The user's options come after our defaults, so they win, and before what we rely on.
static int submit(Job *job, Error *err)
{
    Words words = {0};
    words_add(&words, "sbatch");
    if (job->ticket.timeout_seconds > 0)
        words_addf(&words, "--time=%.0f", ceil(job->ticket.timeout_seconds / 60) + 1);
    add_all(&words, job->launch->slurm_options.items);
    add_name(&words, "--job-name", job);
    words_add(&words, "--no-requeue");
    words_addf(&words, "--output=%s/%s", job->dir, JOB_LOG_FILE);
    words_addf(&words, "%s/%s", job->dir, SCRIPT_FILE);

    job->slurm.submitted = call_slurm(NULL, &words, err) == 0;
    job->slurm.next_query = clock_now() + QUERY_SECONDS;
    if (job->slurm.submitted)
        return 0;
    if (job->slurm.first_refusal == 0)
        job->slurm.first_refusal = clock_now();
    return may_pass(err->message) && clock_now() - job->slurm.first_refusal < PATIENCE_SECONDS ? 0 : -1;
}

int slurm_start(Job *job, const Words *command, const Words *environment, Error *err)
{
    Buffer script = {0};
    buffer_puts(&script, "#!/bin/sh\nenv");
    const Words *lists[] = {environment, command};
    for (size_t list = 0; list < COUNT_OF(lists); list++) {
        for (size_t i = 0; i < lists[list]->count; i++) {
            buffer_putc(&script, ' ');
            text_append_shell_word(&script, lists[list]->items[i]);
        }
    }
    char *exit_path = xformat("%s/%s", job->dir, EXIT_FILE), *path = xformat("%s/%s", job->dir, SCRIPT_FILE);
    buffer_puts(&script, "\necho $? >");
    text_append_shell_word(&script, exit_path);
    buffer_putc(&script, '\n');
    int status = file_replace(path, script.data, script.size, 0755, err) < 0 ? -1 : submit(job, err);
    free(path);
    free(exit_path);
    buffer_free(&script);
    return status;
}

static bool read_exit_status(int *out, const Job *job)
{
    char *path = xformat("%s/%s", job->dir, EXIT_FILE);
    Buffer text = {0};
    Error ignored;
    bool whole = file_read(&text, path, 16, &ignored) == 0 && text_ends_with(buffer_text(&text), "\n");
    if (whole)
        *out = (int)strtol(text.data, NULL, 10);
    buffer_free(&text);
    free(path);
    return whole;
}

static void follow_queue(Job *job)
{
    QueueState state = ask_queue(job);
    job->slurm.next_query = clock_now() + QUERY_SECONDS;
    Error refusal;
    if (state == QUEUE_WAITING || state == QUEUE_RUNNING) {
        job->slurm.submitted = true;
        job->slurm.absences = 0;
        job->state = state == QUEUE_RUNNING ? JOB_RUNNING : job->state;
    } else if (!job->slurm.submitted) {
        if (state == QUEUE_ABSENT && submit(job, &refusal) < 0)
            job_end(job, OUTCOME_FAILED, "%s", refusal.message);
        else if (clock_now() - job->slurm.first_refusal > PATIENCE_SECONDS)
            job_end(job, OUTCOME_FAILED, "Slurm's controller has not answered for %d s", PATIENCE_SECONDS);
    } else if (state == QUEUE_ABSENT && ++job->slurm.absences > 1) { // once more, as its last files may come late
        job_end(job, OUTCOME_CANCELLED, "the Slurm job left the queue without a result");
    }
}

void slurm_poll(Job *job)
{
    enum { SHELL_SIGNAL_BASE = 128 };
    int status = 0;
    if (read_exit_status(&status, job)) {
        job_exited(job, status, status > SHELL_SIGNAL_BASE ? status - SHELL_SIGNAL_BASE : 0);
        return;
    }
    if (job->events_read > 0)
        job->state = JOB_RUNNING;
    if (clock_now() >= job->slurm.next_query)
        follow_queue(job);
}

void slurm_cancel(const Job *job)
{
    Words words = command_for("scancel", job);
    Error ignored; // its time limit ends it otherwise
    call_slurm(NULL, &words, &ignored);
}

bool slurm_reattach(Job *job)
{
    job->slurm.submitted = true;
    int status = 0;
    return ask_queue(job) != QUEUE_ABSENT || read_exit_status(&status, job);
}

int launch_slurm_hardware(Hardware *out, const Launch *launch, const char *backend, Error *err)
{
    char *self = realpath(PROGRAM_SELF, NULL);
    if (!self)
        return fail_errno(err, "cannot find this program's file");
    Words words = {0};
    words_add(&words, "srun");
    add_all(&words, launch->slurm_options.items);
    add_all(&words, (char *[]){"--ntasks=1", "--time=5", "--job-name=autoresearch-hardware", self, "hardware", "--json",
                               "--backend", (char *)backend, NULL});
    free(self);

    Process process;
    ProcessOptions options = {
        .argv = words.items, .environment = ENV_NO_KEYS, .errors = OUTPUT_INHERIT, .foreground = true};
    cJSON *json = NULL;
    bool failed = process_run(&process, &options, err) < 0 || process_check(&process, "srun", err) < 0 ||
                  json_parse(&json, process.out.data, process.out.size, err) < 0 ||
                  hardware_from_json(out, json, err) < 0;
    cJSON_Delete(json);
    process_free(&process);
    words_free(&words);
    return failed ? fail_within(err, "cannot learn what hardware Slurm's jobs get") : 0;
}
