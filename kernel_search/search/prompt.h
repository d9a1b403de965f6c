// What the LLM is told in a kernel search, and how its reply is read.
#pragma once

#include "kernel_search/search/archive.h"

// The rules, and for Hopper the headers that a kernel may include. It is the same at every turn.
void kernel_prompt_system(Buffer *out, bool hopper);

typedef struct {
    const Task *task;
    const Hardware *card;
    const Archive *archive;
    const cJSON *last; // this search's previous attempt, or NULL
    const char *hint;  // the user's, or NULL
    int turn;          // from 0
    size_t examples;   // how many earlier kernels may be shown
    bool against_trainer;
} KernelQuestion;

enum { MAX_EXAMPLES = 4 };
// Returns the attempt that the reply is asked to repair or improve, or NULL.
const cJSON *kernel_prompt_user(Buffer *out, const KernelQuestion *question);
void kernel_prompt_append_source(Buffer *out, const char *source); // as a fenced block
// The longest fenced block that has a `//@` line; failing that the longest, or the whole reply. The caller frees it.
char *kernel_reply_source(const char *reply);
