// A search with no LLM: every setting of a kernel's `//@ tune` lines. And the comparison with NVIDIA's libraries.
#pragma once

#include "kernel_search/search/archive.h"

// Tries the settings of `source` (if NULL, of the built-in kernel) at each benchmark's task, in one worker. Each
// task's fastest is then judged in full, in another, so that its recorded time owes nothing to having been picked. The
// benchmarks hold only their incumbents, and gain their winners, which are archived. Settings that fail are archived
// too.
int tune_benchmarks(Benchmark *benchmarks, size_t count, const char *source, Archive *archive, const Testbed *testbed,
                    Error *err);

// Times the archive's best kernel for each task beside the libraries, back to back and with pauses. The caller
// releases *out.
int bench_tasks(cJSON **out, const Task *tasks, size_t count, const Archive *archive, const Testbed *testbed,
                Error *err);
void bench_append_table(Buffer *out, const cJSON *bench);
