// The judge. Contestants run in turns in a worker process, on new values at every call; every element of every call is
// compared with float64, and this process gives the verdicts.
// After a hang or a fault the others start again without the one at fault.
#pragma once

#include "kernel_search/judge/contestant.h"

// Release with contest_free.
typedef struct {
    Task task;
    Contestant *contestants;
    size_t count;
    bool has_incumbent; // the first contestant: its error bounds the others'
} Contest;

typedef struct {
    int rounds, unseen_shapes; // timed calls, and other shapes, for each contestant
    double mean_pause_seconds; // before a timed call, exponentially distributed; 0 for back to back
    bool in_place;             // for kernel files at an `add` product: `other` and c are one tensor, as in a step
} Rules;
extern const Rules full_rules;

// Takes over `contestant`. The result is valid until the next is added.
Contestant *contest_add(Contest *contest, Contestant contestant);
// Adds the first contestant: `against`, a kernel file or "cublaslt", if given; else a folder's baseline.cu, the
// trainer's kernel or tuned cuBLASLt, whichever comes first of those that there are.
int contest_add_incumbent(Contest *contest, const char *against, Error *err);
// Builds those that are not built, on all cores.
int contest_build(Contest *contest, const Venue *venue, Error *err);
// Builds, and judges all the contests in one worker. Fails if the card, the reference or an incumbent does.
int contests_run(Contest *contests, size_t count, const Rules *rules, const Venue *venue, Error *err);
// The incumbent's time over the contestant's; 0 if either has none.
double contest_speedup(const Contest *contest, const Contestant *contestant);
void contest_free(Contest *contest);
