#include "base/process.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/close_range.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

void words_add(Words *words, const char *word)
{
    words->items = xrealloc(words->items, words->count + 2, sizeof *words->items);
    words->items[words->count++] = xstrdup(word);
    words->items[words->count] = NULL;
}

void words_add_all(Words *words, const char *const *list)
{
    while (list && *list)
        words_add(words, *list++);
}

void words_addf(Words *words, const char *format, ...)
{
    char *word = NULL;
    va_list args;
    va_start(args, format);
    if (vasprintf(&word, format, args) < 0)
        abort();
    va_end(args);
    words_add(words, word);
    free(word);
}

void words_free(Words *words)
{
    for (size_t i = 0; i < words->count; i++)
        free(words->items[i]);
    free(words->items);
    *words = (Words){0};
}

char *program_find(const char *name)
{
    if (strchr(name, '/'))
        return access(name, X_OK) == 0 ? xstrdup(name) : NULL;
    const char *path = env_text("PATH");
    for (const char *at = path ? path : "/usr/bin:/bin"; *at;) {
        int length = (int)strcspn(at, ":");
        char *candidate = xformat("%.*s/%s", length, at, name);
        if (length && access(candidate, X_OK) == 0 && !path_is_dir(candidate))
            return candidate;
        free(candidate);
        at += length + (at[length] == ':');
    }
    return NULL;
}

static bool is_passed_on(const char *entry, ProcessEnvironment environment)
{
    static const char *const secrets[] = {"KEY=", "TOKEN=", "SECRET=", "PASSWORD="};
    static const char *const needed[] = {"PATH=",
                                         "HOME=",
                                         "TMPDIR=",
                                         "LANG=",
                                         "LC_",
                                         "TZ=",
                                         "XDG_CACHE_HOME=",
                                         "LD_LIBRARY_PATH=",
                                         "AUTORESEARCH_",
                                         "CUDA_",
                                         "CUDNN_",
                                         "CUBLAS",
                                         "NCCL_",
                                         "OMP_",
                                         "OPENBLAS_",
                                         "NVIDIA_",
                                         "ASAN_OPTIONS=",
                                         "UBSAN_OPTIONS=",
                                         "LSAN_OPTIONS="};
    size_t name_end = strcspn(entry, "=") + 1;
    for (size_t i = 0; i < COUNT_OF(secrets); i++) {
        size_t length = strlen(secrets[i]);
        if (name_end >= length && strncasecmp(entry + name_end - length, secrets[i], length) == 0)
            return false;
    }
    for (size_t i = 0; environment == ENV_CLEAN && i < COUNT_OF(needed); i++)
        if (text_starts_with(entry, needed[i]))
            return true;
    return environment == ENV_NO_KEYS;
}

static Words child_environment(const ProcessOptions *options)
{
    Words env = {.items = xcalloc(1, sizeof *env.items)};
    for (char **entry = environ; *entry; entry++) {
        bool wanted = is_passed_on(*entry, options->environment);
        for (char *const *extra = options->extra_env; wanted && extra && *extra; extra++)
            wanted = strncmp(*entry, *extra, strcspn(*extra, "=") + 1) != 0;
        if (wanted)
            words_add(&env, *entry);
    }
    words_add_all(&env, (const char *const *)options->extra_env);
    return env;
}

// Everything that the child needs, made before fork: after it, a threaded program may not allocate.
typedef struct {
    char *program;
    Words argv, env;
    int streams[3]; // the child's standard input, output and error; -1 keeps ours
    int report[2];  // a pipe that carries errno if the child cannot exec
    Cell *cell;
    pid_t parent;
} ChildSetup;

static void close_fd(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static int open_output(int *child_end, int *our_end, ProcessOutput output, const char *log_path, Error *err)
{
    if (output == OUTPUT_LOG) {
        *child_end = open(log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
        return *child_end < 0 ? fail_errno(err, "cannot write %s", log_path) : 0;
    }
    if (output == OUTPUT_INHERIT)
        return 0;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(err, "cannot make a pipe");
    *our_end = ends[0];
    *child_end = ends[1];
    return fcntl(ends[0], F_SETFL, O_NONBLOCK) < 0 ? fail_errno(err, "cannot make a pipe") : 0;
}

static int open_input(int *fd, const ProcessOptions *options, Error *err)
{
    *fd = options->input ? memfd_create("input", MFD_CLOEXEC) : open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (*fd < 0 || fd_write_all(*fd, options->input, options->input_size) < 0 || lseek(*fd, 0, SEEK_SET) < 0)
        return fail_errno(err, "cannot prepare the input of %s", options->argv[0]);
    return 0;
}

static int launch_prepare(ChildSetup *launch, Process *process, const ProcessOptions *options, Error *err)
{
    const char *name = options->argv[0];
    launch->program = strchr(name, '/') ? xstrdup(name) : program_find(name);
    if (!launch->program)
        return fail(err, "cannot run %s: it is not in PATH", name);
    words_add(&launch->argv, strcmp(name, PROGRAM_SELF) == 0 ? program_invocation_name : name);
    words_add_all(&launch->argv, (const char *const *)options->argv + 1);
    launch->env = child_environment(options);
    if (open_input(&launch->streams[0], options, err) < 0 ||
        open_output(&launch->streams[1], &process->out_fd, options->out, options->log_path, err) < 0 ||
        open_output(&launch->streams[2], &process->errors_fd, options->errors, options->log_path, err) < 0)
        return -1;
    if (pipe2(launch->report, O_CLOEXEC) < 0)
        return fail_errno(err, "cannot make a pipe");
    return options->confinement ? cell_prepare(&launch->cell, options->confinement, err) : 0;
}

static void launch_free(ChildSetup *launch)
{
    free(launch->program);
    words_free(&launch->argv);
    words_free(&launch->env);
    for (int i = 0; i < 3; i++)
        close_fd(&launch->streams[i]);
    close_fd(&launch->report[0]);
    close_fd(&launch->report[1]);
    cell_free(launch->cell);
}

// In the child. Returns only on failure.
static void launch_exec(const ChildSetup *launch, const ProcessOptions *options)
{
    for (int number = 1; number < SIGRTMIN; number++)
        signal(number, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != launch->parent)
        return;
    if ((!options->foreground && setpgid(0, 0) < 0) || (options->dir && chdir(options->dir) < 0))
        return;
    for (int fd = 0; fd < 3; fd++)
        if (launch->streams[fd] >= 0 && (dup2(launch->streams[fd], fd) < 0 || fcntl(fd, F_SETFD, 0) < 0))
            return;
    if (syscall(SYS_close_range, 3, ~0U, CLOSE_RANGE_CLOEXEC) < 0)
        for (int fd = 3; fd < 65536; fd++) // before Linux 5.11
            fcntl(fd, F_SETFD, FD_CLOEXEC);
    if (!launch->cell || cell_enter(launch->cell) == 0)
        execve(launch->program, launch->argv.items, launch->env.items);
}

static int launch_fork(ChildSetup *launch, Process *process, const ProcessOptions *options, Error *err)
{
    // Blocked, so that none of our handlers runs in the child.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t pid = fork();
    if (pid == 0) {
        launch_exec(launch, options);
        int cause = errno;
        fd_write_all(launch->report[1], &cause, sizeof cause);
        _exit(127);
    }
    int cause = pid < 0 ? errno : 0;
    close_fd(&launch->report[1]);
    if (pid > 0 && read(launch->report[0], &cause, sizeof cause) > 0)
        waitpid(pid, NULL, 0);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = cause;
    if (cause)
        return fail_errno(err, "cannot run %s", options->argv[0]);
    process->pid = pid;
    process->exit_fd = (int)syscall(SYS_pidfd_open, pid, 0);
    return 0;
}

static void close_pipes(Process *process)
{
    close_fd(&process->out_fd);
    close_fd(&process->errors_fd);
    close_fd(&process->exit_fd);
}

int process_start(Process *out, const ProcessOptions *options, Error *err)
{
    *out = (Process){.out_fd = -1,
                     .errors_fd = -1,
                     .exit_fd = -1,
                     .timeout_seconds = options->timeout_seconds,
                     .deadline = options->timeout_seconds > 0 ? clock_now() + options->timeout_seconds : INFINITY,
                     .max_output_bytes = options->max_output_bytes ? options->max_output_bytes : 16 << 20,
                     .foreground = options->foreground};
    ChildSetup launch = {.streams = {-1, -1, -1}, .report = {-1, -1}, .parent = getpid()};
    int status = launch_prepare(&launch, out, options, err) < 0 ? -1 : launch_fork(&launch, out, options, err);
    launch_free(&launch);
    if (status < 0) {
        close_pipes(out);
        out->state = PROCESS_EXITED;
        out->code = 127;
    }
    return status;
}

static bool is_running(const Process *process)
{
    return process->pid > 0 && process->state == PROCESS_RUNNING;
}

void process_signal(const Process *process, int signal_number)
{
    if (is_running(process))
        kill(process->foreground ? process->pid : -process->pid, signal_number);
}

static bool is_flooded(const Process *process)
{
    return process->out.size + process->errors.size > process->max_output_bytes;
}

static void drain(Process *process, int *fd, Buffer *into)
{
    char chunk[1 << 14];
    while (*fd >= 0 && !is_flooded(process)) {
        ssize_t got = read(*fd, chunk, sizeof chunk);
        if (got < 0)
            return;
        if (got == 0)
            close_fd(fd);
        else
            buffer_append(into, chunk, (size_t)got);
    }
}

// The group is killed before the child is reaped, while its number cannot yet have been reused.
static void reap(Process *process)
{
    process_signal(process, SIGKILL);
    int status = SIGKILL;
    TEMP_FAILURE_RETRY(waitpid(process->pid, &status, 0));
    process->state = WIFEXITED(status) ? PROCESS_EXITED : PROCESS_SIGNALLED;
    process->code = WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status);
    close_pipes(process);
}

static void look(Process *process)
{
    siginfo_t info = {0};
    bool ended = waitid(P_PID, (id_t)process->pid, &info, WEXITED | WNOHANG | WNOWAIT) < 0 || info.si_pid != 0;
    drain(process, &process->out_fd, &process->out);
    drain(process, &process->errors_fd, &process->errors);
    if (!ended && !is_flooded(process) && clock_now() < process->deadline)
        return;
    reap(process);
    if (is_flooded(process))
        process->state = PROCESS_FLOODED;
    else if (!ended)
        process->state = PROCESS_TIMED_OUT;
}

bool process_wait(Process *process, double seconds)
{
    double until = clock_now() + seconds;
    while (is_running(process)) {
        struct pollfd watched[] = {
            {process->out_fd, POLLIN, 0}, {process->errors_fd, POLLIN, 0}, {process->exit_fd, POLLIN, 0}};
        double longest = process->exit_fd >= 0 ? 60 : 0.01; // without a pidfd, nothing wakes us when the child ends
        double wait = fmax(0, fmin(longest, fmin(until, process->deadline) - clock_now()));
        bool interrupted = poll(watched, COUNT_OF(watched), (int)ceil(wait * 1000)) < 0;
        look(process);
        if (interrupted || clock_now() >= until)
            break;
    }
    return !is_running(process);
}

int process_run(Process *out, const ProcessOptions *options, Error *err)
{
    if (process_start(out, options, err) < 0)
        return -1;
    while (!process_wait(out, INFINITY))
        continue;
    return 0;
}

int process_check(const Process *process, const char *name, Error *err)
{
    if (process->state == PROCESS_EXITED && process->code == 0)
        return 0;
    if (process->state == PROCESS_TIMED_OUT)
        error_set(err, "%s did not end within %g s", name, process->timeout_seconds);
    else if (process->state == PROCESS_FLOODED)
        error_set(err, "%s printed more than the limit of %zu bytes", name, process->max_output_bytes);
    else if (process->state == PROCESS_SIGNALLED)
        error_set(err, "%s was ended by signal %d (%s)", name, process->code, strsignal(process->code));
    else
        error_set(err, "%s failed with exit status %d", name, process->code);
    Buffer said = {0};
    text_append_printable(&said, buffer_text(&process->errors), true);
    while (said.size && said.data[said.size - 1] == '\n')
        buffer_resize(&said, said.size - 1);
    if (said.size)
        error_set(err, "%s: %s", err->message, said.data);
    buffer_free(&said);
    return -1;
}

void process_free(Process *process)
{
    if (is_running(process))
        reap(process);
    buffer_free(&process->out);
    buffer_free(&process->errors);
    *process = (Process){0};
}
