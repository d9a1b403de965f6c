// Keeps scored text out of training, and validation apart from held-out text. The outcome depends only on which
// documents there are.
#pragma once

#include "data/dataset.h"
#include "prepare/overlap.h"

enum { SCORED_SHARE = 20 }; // validation takes one distinct document in this many, and so does the held-out split

typedef struct {
    Documents of[SPLIT_COUNT]; // each in the order of hashes
    int64_t dropped;           // exact and near copies of scored documents
    bool plain;                // the first documents are the scored ones, and only their exact copies were dropped
} Splits;

// Chooses about `wanted` documents for each scored split. It rearranges `sorted`, into which *out points.
int splits_make(Splits *out, const Corpus *corpus, Documents sorted, size_t wanted, Error *err);

// For training text that comes after the scored documents were chosen. Release it with guard_close, also on failure.
typedef struct {
    Overlap *overlap;
    size_t scored;
    int64_t scored_bytes;
    bool claimed_alone; // the claims go by the scored documents and no others
    Documents kept;
} Guard;

// Neither argument need outlive the call.
int guard_open(Guard *out, const Corpus *corpus, Documents scored, Error *err);
// Leaves out the copies of scored documents. The rest stay in order, and are valid until the next call.
int guard_filter(Documents *documents, Guard *guard, const Corpus *corpus, Error *err);
void guard_close(Guard *guard);
