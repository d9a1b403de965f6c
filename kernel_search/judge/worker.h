// The only process in which a kernel runs. It is this same program, started as `kernels worker`. It reads an Order
// from standard input, and writes an Answer for each call. It holds no right answer while a kernel runs, and it
// gives no verdict.
#pragma once

#include "backends/cuda/jit/declaration.h"
#include "backends/cuda/jit/library.h"
#include "kernel_search/task/device/tally.h"

enum { CUBIN_PATH_SIZE = 1024 };

// A kernel or a library, at one shape.
typedef struct {
    Task task;
    LibraryKind library;
    Declaration declaration;
    char cubin[CUBIN_PATH_SIZE];
} WorkerEntry;

typedef struct {
    size_t entry;
    uint64_t seed; // of the inputs
    bool compared; // false under a tool, which only watches
    bool in_place; // a matmul's `other` is given as c, which starts with its values
    double pause_seconds;
} WorkerCall;

// The entries and the calls follow it.
typedef struct {
    char harness[CUBIN_PATH_SIZE];
    unsigned timeout_seconds; // a call that takes longer ends the worker with SIGALRM
    size_t entry_count, call_count;
} Order;

// A place where something was found, or -1. The last of each is the scratch memory's.
typedef struct {
    int64_t changed[SCRATCH + 1], not_finite[SCRATCH + 1], touched[SCRATCH + 1];
} Findings;

// A folder task's outputs follow it, whole. After a failure the worker ends.
typedef struct {
    enum { CALL_RAN, CALL_NOT_LAUNCHED, CALL_FAULTED } outcome;
    char message[252];
    double seconds; // on the host's clock, from before the first launch until the whole card is idle
    Findings findings;
    ErrorTally tallies[MAX_TENSORS]; // of a built-in task's outputs, by the tensor's index
    size_t output_bytes;
} Answer;

int worker_main(Error *err);
