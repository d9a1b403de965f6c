// What each keep is worth now: the best without it against the best, both on a seed that the search never used.
#pragma once

#include "agent/tools/queue.h"
#include "records/git.h"

// A seed on which no experiment of the tag was judged, so that none was chosen for its luck on it.
int64_t unselected_seed(const Tag *tag);

// The keeps that `best` is made of, largest gain first. The caller frees the numbers.
int *ablation_keeps(int *count, const Journal *journal, int best);
// For `best` without the keep, or with 0 for `best` as it is. It has no proposal.
Request ablation_request(const Journal *journal, const Tag *tag, int best, int keep);
// Gives the request its proposal. A setting that a later keep changed again is left alone.
int ablation_undo(Request *request, const Journal *journal, Repo *repo, Error *err);

typedef struct {
    bool measured;
    double worth;        // how much higher val_bpb is without the keep
    double reach;        // the half-width of its 95% interval; 0 if the noise is not known
    const char *why_not; // if it is not measured; it lasts as the journal's texts do
} Worth;
// Either probe may be NULL.
Worth ablation_worth(const Journal *journal, const Tag *tag, const Probe *without, const Probe *with);
