// The judge. Implementations run in turns in a worker process, on new values at every call; every element of every call
// is compared with float64, and this process gives the verdicts. After a hang or a fault the others start again without
// the one at fault.
#pragma once

#include "kernel_search/judge/implementation.h"

// Release with benchmark_free.
typedef struct {
    Task task;
    Implementation *implementations;
    size_t count;
    bool has_incumbent; // the first implementation: its error bounds the others'
} Benchmark;

typedef struct {
    int rounds, unseen_shapes; // timed calls, and other shapes, for each implementation
    double mean_pause_seconds; // before a timed call, exponentially distributed; 0 for back to back
    bool in_place;             // for kernel files at an `add` product: `other` and c are one tensor, as in a step
} Rules;
extern const Rules full_rules;

// Takes over `implementation`. The result is valid until the next is added.
Implementation *benchmark_add(Benchmark *benchmark, Implementation implementation);
// Adds the first implementation: `against`, a kernel file or "cublaslt", if given; else a folder's baseline.cu, the
// trainer's kernel or tuned cuBLASLt, whichever comes first of those that there are.
int benchmark_add_incumbent(Benchmark *benchmark, const char *against, Error *err);
// Builds on all cores, and judges all the benchmarks in one worker. Fails if the card, the reference or an incumbent
// does.
int benchmarks_run(Benchmark *benchmarks, size_t count, const Rules *rules, const Testbed *testbed, Error *err);
// The incumbent's time over the implementation's; 0 if either has none.
double benchmark_speedup(const Benchmark *benchmark, const Implementation *implementation);
void benchmark_free(Benchmark *benchmark);
