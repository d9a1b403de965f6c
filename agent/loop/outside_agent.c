#include "agent/loop/outside_agent.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LONGEST_PAUSE_SECONDS = 900, GRACE_SECONDS = 3, LOG_MAX_BYTES = 32 << 20, LINE_MAX_BYTES = 1 << 16 };

// The guide follows it, as the lab's AGENTS.md may be missing or the user's own.
static const char TASK[] =
    "Do research here, as the guide below describes. `autoresearch run --agent` started you. Nobody is watching, so "
    "ask "
    "nothing and do not stop: you are ended when the time is up. Keep the notebook current as you go.";
extern const char agents_guide_text[];

// The kernel kills only the run's own child, so a watcher in the group waits for the run's pipe to close.
static const char SCRIPT[] =
    "exec 3<\"$1\"; (trap '' TERM; read -r _ <&3; kill -KILL 0) >/dev/null 2>&1 & exec /bin/sh -c \"$2\" 3<&- 2>&1";

void outside_agent_open(OutsideAgent *out, const char *command, int most_restarts, TagStore *store)
{
    *out = (OutsideAgent){.command = command, .store = store, .most_restarts = most_restarts};
    if (command)
        activity_say(&store->activity,
                     "The outside agent runs with your rights: neither the sandbox nor --max-dollars covers it. What "
                     "it prints goes to %s/tags/%s/" AGENT_LOG_FILE,
                     store->journal.dir, store->name);
}

bool outside_agent_is_on(const OutsideAgent *agent)
{
    return agent->command != NULL;
}

// A log that has grown large replaces the one before it.
static void append_to_log(const OutsideAgent *agent, const char *bytes, size_t size)
{
    Buffer text = {0}, raw = {0};
    buffer_append(&raw, bytes, size);
    for (size_t at = 0; at < size; at += strlen(raw.data + at) + 1)
        text_append_printable(&text, raw.data + at, true);
    char *path = tag_path(agent->store->journal.dir, agent->store->name, AGENT_LOG_FILE);
    int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0 && fd_write_all(fd, buffer_text(&text), text.size) == 0 && lseek(fd, 0, SEEK_CUR) > LOG_MAX_BYTES) {
        char *older = xformat("%s.1", path);
        rename(path, older);
        free(older);
    }
    if (fd >= 0)
        close(fd);
    free(path);
    buffer_free(&raw);
    buffer_free(&text);
}

void outside_agent_listen(OutsideAgent *agent)
{
    if (!agent->running)
        return;
    bool ended = process_wait(&agent->process, 0);
    Buffer *out = &agent->process.out;
    const char *newline = memrchr(buffer_text(out), '\n', out->size);
    size_t size = ended || out->size > LINE_MAX_BYTES ? out->size : newline ? (size_t)(newline + 1 - out->data) : 0;
    if (size == 0)
        return;
    append_to_log(agent, out->data, size);
    memmove(out->data, out->data + size, out->size - size);
    buffer_resize(out, out->size - size);
}

static void release(OutsideAgent *agent)
{
    process_free(&agent->process);
    agent->process = (Process){0};
    close(agent->lifeline[0]);
    close(agent->lifeline[1]);
    agent->running = false;
}

// Keys stay out of its environment: with one, an agent that has a subscription may bill the key instead.
static int start(OutsideAgent *agent, Error *err)
{
    if (pipe2(agent->lifeline, O_CLOEXEC) < 0)
        return fail_errno(err, "cannot make a pipe");
    Words argv = {0}, variables = {0};
    words_add_all(&argv, WORDS("/bin/sh", "-c", SCRIPT, "sh"));
    words_addf(&argv, "/proc/%d/fd/%d", (int)getpid(), agent->lifeline[0]);
    words_add(&argv, agent->command);
    char *self = realpath(PROGRAM_SELF, NULL), *folder = self ? path_parent(self) : NULL, *lab = lab_path(".");
    if (folder)
        words_addf(&variables, "PATH=%s:%s", folder, env_text("PATH") ? env_text("PATH") : "/usr/bin:/bin");
    words_addf(&variables, AGENT_TAG_VARIABLE "=%s", agent->store->name);
    words_addf(&variables, "AUTORESEARCH_DATASET=%s", store_tag(agent->store)->protocol.dataset);
    char *prompt = xformat("%s\n\n%s", TASK, agents_guide_text);
    words_addf(&variables, "AUTORESEARCH_PROMPT=%s", prompt);
    ProcessOptions options = {.argv = argv.items,
                              .dir = lab,
                              .environment = ENV_NO_KEYS,
                              .extra_env = variables.items,
                              .input = prompt,
                              .input_size = strlen(prompt)};
    int status = process_start(&agent->process, &options, err);
    agent->running = true;
    if (status < 0)
        release(agent);
    free(prompt);
    free(lab);
    free(folder);
    free(self);
    words_free(&variables);
    words_free(&argv);
    return status;
}

static void note_stop(OutsideAgent *agent, const char *how)
{
    agent->fruitless = agent->has_asked ? 0 : agent->fruitless + 1;
    if (agent->fruitless > agent->most_restarts) {
        activity_say(&agent->store->activity,
                     "%s. It has stopped %d time%s in a row without asking for a training, so the tuner goes on alone",
                     how, agent->fruitless, agent->fruitless == 1 ? "" : "s");
        agent->command = NULL;
        return;
    }
    double pause = fmin(pow(2, fmax(agent->fruitless - 1, 0)), LONGEST_PAUSE_SECONDS);
    activity_say(&agent->store->activity, "%s; starting it again in %.0f s", how, pause);
    agent->next_start = clock_now() + pause;
}

bool outside_agent_tend(OutsideAgent *agent, bool may_start)
{
    Error how = {"the agent has stopped"};
    if (agent->running && process_wait(&agent->process, 0)) {
        outside_agent_listen(agent);
        process_check(&agent->process, "the agent", &how);
        release(agent);
        if (may_start)
            note_stop(agent, how.message);
    }
    if (!agent->command || agent->running || !may_start || clock_now() < agent->next_start)
        return false;
    agent->has_asked = false;
    if (start(agent, &how) < 0)
        note_stop(agent, how.message);
    return agent->running;
}

void outside_agent_close(OutsideAgent *agent)
{
    agent->command = NULL;
    if (!agent->running)
        return;
    process_signal(&agent->process, SIGTERM);
    process_wait(&agent->process, GRACE_SECONDS);
    outside_agent_listen(agent);
    release(agent);
}
