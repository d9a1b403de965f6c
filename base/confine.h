// Confinement for a child that runs other people's code: Landlock or else a private root for files, seccomp for
// everything else, and limits. It is prepared in the parent and entered between fork and exec, since such code can run
// before main.
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    // Files or trees, each list ending with NULL; missing ones are passed over. Nothing else can be opened.
    const char *const *readable; // and executable
    const char *const *writable; // and readable
    bool may_spawn;              // start processes, which are confined alike
    int cpu_seconds;
    size_t memory_bytes, file_bytes;
} Confinement;

// Fails, saying what the kernel lacks, if children cannot be confined here.
int confine_probe(Error *err);
// In words, how they are confined if they can be.
const char *confine_mechanism(void);

// What follows is for base/process.c.
typedef struct Cell Cell;
int cell_prepare(Cell **out, const Confinement *confinement, Error *err);
// Safe after fork in a threaded program. On failure errno says why.
int cell_enter(const Cell *cell);
void cell_free(Cell *cell);
