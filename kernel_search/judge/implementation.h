// One way of doing a task, a kernel file or a library, and what the judge made of it.
#pragma once

#include "backends/cuda/jit/declaration.h"
#include "kernel_search/task/library.h"

typedef enum {
    KERNEL_CORRECT, // or not yet found at fault
    KERNEL_BAD_DECLARATION,
    KERNEL_COMPILE_ERROR,
    KERNEL_FORBIDDEN,
    KERNEL_LAUNCH_FAILED,
    KERNEL_FAULT,
    KERNEL_HANG,
    KERNEL_CHANGED_INPUT,
    KERNEL_OUT_OF_BOUNDS,
    KERNEL_UNWRITTEN,
    KERNEL_WRONG,
    KERNEL_IMPRECISE,
    KERNEL_TOO_FAST,
} KernelVerdict;
const char *kernel_verdict_name(KernelVerdict verdict);

// Start as {.source} or {.library}, and release with contestant_free.
typedef struct {
    char *source; // owned
    LibraryKind library;

    char *cubin_path;
    Buffer cubin, compiler_log;

    KernelVerdict verdict;
    Error reason;
    Task failed_at;                // the shape of the call that failed, if one did
    bool compared;                 // some outputs were, so the next two hold
    double error, max_difference;  // against float64: relative RMS, and absolute
    double seconds;                // the median timed call, if it is correct
    Buffer sanitizer_log, profile; // see diagnosis.h
} Contestant;

// What every compilation and contest needs.
typedef struct {
    Hardware card;
    bool confined;
    unsigned timeout_seconds; // of one call
} Venue;

// Reads the declaration, compiles, and checks the machine code. A fault of the kernel's is a verdict, not a failure.
// Threads may build different contestants at once.
int contestant_build(Contestant *contestant, const Task *task, const Venue *venue, Error *err);
// The launches at a shape. False, with a verdict, if they cannot be made.
bool contestant_declare(Declaration *out, Contestant *contestant, const Task *task, const Venue *venue);
// Keeps the first verdict that it is given.
void contestant_reject(Contestant *contestant, KernelVerdict verdict, const char *format, ...) PRINTF_LIKE(3);
void contestant_free(Contestant *contestant);

// The path of the judge's own kernels, compiled. The caller frees it.
int harness_build(char **out, const Venue *venue, Error *err);
