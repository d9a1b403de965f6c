// Every attempt, one JSON object to a line. docs/kernels.md lists the members.
#pragma once

#include "kernel_search/judge/benchmark.h"

#define DEFAULT_ARCHIVE "results/kernels.jsonl"
enum { ARCHIVE_VERSION = 1 };

// Release with archive_close, also after a failure to open.
typedef struct {
    const char *path;
    cJSON *attempts, *stale; // arrays, oldest first
} Archive;

// A missing file is empty. A damaged line is passed over with a warning. A file that holds something else, or only
// records of a later version, fails.
int archive_open(Archive *out, const char *path, Error *err);
void archive_close(Archive *archive);
// Moves to `stale` each attempt that was measured under another judge, compiler, library, card, driver or folder's
// content. The file keeps them.
void archive_set_aside_stale(Archive *archive, const Hardware *card);
// The record of a judged implementation, with a new id. `origin` is check, llm, tune or promote.
cJSON *attempt_record(const Benchmark *benchmark, const Implementation *who, const char *origin,
                      const Testbed *testbed);
// Writes and syncs the record, and takes it over. Several processes may append at once.
int archive_append(Archive *archive, cJSON *record, Error *err);
const cJSON *archive_find(const Archive *archive, const char *id); // or NULL
// Whether a later one in its array is the same attempt, measured again.
bool attempt_is_replaced(const cJSON *attempt);
// Up to `most` correct attempts at this task on this card, fastest first. Returns their number.
size_t archive_best(const cJSON **out, size_t most, const Archive *archive, const char *task, const char *card);
// The verdict, the reason or the times, and what the tools said: for people and LLMs alike.
void attempt_append_feedback(Buffer *out, const cJSON *attempt);
