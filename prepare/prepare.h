// Turns text into a dataset in the cache. Progress and notes go to standard error. Whatever fails or is killed, the
// dataset that was there stays whole, no half-made one looks ready, and the same call carries on.
#pragma once

#include "prepare/readers/files.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { DEFAULT_VOCAB = 8192, SHARD_DOCUMENTS = 84 * 1024 };

// Zeros mean the default, or for a hub's dataset what it was prepared with before.
typedef struct {
    const char *name;
    const char *const *from; // files and folders, ending with NULL; NULL for a named dataset
    Patterns patterns;
    Format format;
    const char *column;
    const char *encoding; // iconv's name for the character set of files without a byte-order mark; NULL: UTF-8
    int shards, vocab, split_long, threads;
    bool rebuild; // keep nothing of what was prepared before, but for downloads
    bool replace; // a dataset of this name that holds other content may be replaced
} PrepareOptions;

// `counts` tells of the files that this call read.
int prepare(const PrepareOptions *options, ReadCounts *counts, Error *err);
// Prepares `name` with the defaults, unless it is there already. Fails for a name that is neither prepared, nor in the
// catalogue (`sample` is), nor hf:OWNER/NAME.
int prepare_if_missing(const char *name, Error *err);
// Succeeds if a machine with an empty cache could prepare `name`. It fetches nothing.
int prepare_check_name(const char *name, Error *err);

typedef struct {
    char *path;
    int64_t size;
    bool fetch; // false if it is on this machine
} PlannedFile;

typedef struct {
    PlannedFile *files;
    size_t count;
    int64_t fetch_bytes, disk_bytes; // disk: an estimate of all that is added, temporary files included
    bool at_least;                   // more files follow if these hold too few documents
} Forecast;

// What prepare would read and fetch. It writes nothing. Release *out with forecast_free, also on failure.
int prepare_forecast(Forecast *out, const PrepareOptions *options, Error *err);
void forecast_free(Forecast *forecast);
