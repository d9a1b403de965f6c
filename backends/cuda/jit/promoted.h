// The store of promoted kernels: in the cache, an entry and a cubin for each card and task. See docs/kernels.md.
#pragma once

#include "backends/cuda/jit/declaration.h"
#include "backends/hardware.h"
#include "base/sha256.h"

enum { PROMOTED_ID_SIZE = 24, PROMOTIONS_NAME_SIZE = 13 };

typedef struct {
    Task task;
    Declaration declaration;
    char id[PROMOTED_ID_SIZE];
    char *cubin_path;
    char *source;               // of a stored one, even if it is stale; NULL if that is damaged
    Digest content;             // of its task, source, machine code and `in_place`
    bool in_place;              // it has been checked with `other` and `c` as one tensor
    double before_ms, after_ms; // the step that it was promoted on
    Error problem;              // why it cannot be used, or empty; if so the task may have only its name
} Promoted;

// This card's entries, usable or not. Release them with promoted_free.
size_t promoted_load(Promoted **out, const Hardware *card);
void promoted_free(Promoted *entries, size_t count);
// Names the usable ones among the entries by their content, in 12 hex digits. The name is empty if there are none.
void promoted_name_all(char out[PROMOTIONS_NAME_SIZE], const Promoted *entries, size_t count);
// Copies the cubin, and replaces the task's entry.
int promoted_save(const Promoted *entry, const char *source, const Hardware *card, Error *err);
// Fails if the task has no entry.
int promoted_remove(const Task *task, const Hardware *card, Error *err);
