// Child processes. A child has a process group of its own, inherits no descriptors, and is killed when the thread that
// started it ends, so start children from a thread that outlives them. No shell is involved.
#pragma once

#include "base/buffer.h"
#include "base/confine.h"
#include "base/error.h"

#include <stdbool.h>
#include <sys/types.h>

// A growing argument or environment list. Start it as {0}; `items` ends with NULL.
typedef struct {
    char **items;
    size_t count;
} Words;
void words_add(Words *words, const char *word);
void words_add_all(Words *words, const char *const *list); // the list ends with NULL
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})
void words_addf(Words *words, const char *format, ...) PRINTF_LIKE(2);
void words_free(Words *words);

typedef enum {
    ENV_CLEAN,   // only what training needs: paths, locale, and the settings of CUDA, NCCL, OpenMP and this program
    ENV_NO_KEYS, // the caller's, less every variable whose name ends in KEY, TOKEN, SECRET or PASSWORD
    ENV_EMPTY,
} ProcessEnvironment;

typedef enum {
    OUTPUT_CAPTURE, // into Process.out or Process.errors
    OUTPUT_INHERIT,
    OUTPUT_LOG, // appended to log_path
} ProcessOutput;

typedef struct {
    char *const *argv; // ends with NULL; argv[0] is looked up in the caller's PATH unless it has a slash
    const char *dir;   // NULL: the caller's
    ProcessEnvironment environment;
    char *const *extra_env; // NAME=VALUE entries that are added or replace others; NULL, or ends with NULL
    const void *input;      // all of standard input; it never touches a disk
    size_t input_size;
    ProcessOutput out, errors;
    const char *log_path;
    size_t max_output_bytes;        // a child whose captured output passes this is killed; 0 means 16 MiB
    double timeout_seconds;         // 0 means no deadline
    bool foreground;                // stay in the caller's process group, to use the terminal and get its Ctrl-C
    const Confinement *confinement; // NULL for none
} ProcessOptions;

typedef enum { PROCESS_RUNNING, PROCESS_EXITED, PROCESS_SIGNALLED, PROCESS_TIMED_OUT, PROCESS_FLOODED } ProcessState;

typedef struct {
    ProcessState state;
    int code; // the exit status, or the signal
    Buffer out, errors;
    pid_t pid;
    // The rest is private.
    int out_fd, errors_fd, exit_fd;
    double timeout_seconds, deadline;
    size_t max_output_bytes;
    bool foreground;
} Process;

// Fails if the program could not be started. Release *out with process_free, also on failure.
int process_start(Process *out, const ProcessOptions *options, Error *err);
// Collects output and enforces the deadline for up to `seconds` (0: only looks; a handled signal ends the wait early).
// True once the child has ended; whatever it left running in its group is then killed.
bool process_wait(Process *process, double seconds);
// Signals the child's whole group, if it still runs.
void process_signal(const Process *process, int signal_number);
// Starts and waits to the end. A child that ran and failed is no error here: see process_check.
int process_run(Process *out, const ProcessOptions *options, Error *err);
// Fails unless the child exited with 0, saying how `name` ended and quoting the start of its captured errors.
int process_check(const Process *process, const char *name, Error *err);
// Kills the child if it still runs. A Process that is all zeros is fine.
void process_free(Process *process);

// The path of an executable in PATH, which the caller frees, or NULL.
char *program_find(const char *name);
// As argv[0], runs this same program, even if its file has since been rebuilt or removed.
#define PROGRAM_SELF "/proc/self/exe"
