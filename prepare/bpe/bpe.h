// BPE training, merge for merge with rustbpe as the original calls it.
#pragma once

#include "base/progress.h"
#include "data/piece_table.h"
#include "prepare/readers/corpus.h"

// Training reads the beginning of each document, and stops after the one that brings it to this many code points.
#define BPE_CHARACTERS 1000000000

// How often each piece occurs. Start it as {.threads = n}.
typedef struct {
    int threads;
    int64_t characters;
    int64_t fewer; // set it to stop this many characters short of BPE_CHARACTERS
    PieceTable tables[MAX_THREADS];
} PieceCounts;

// Counts documents, in order, until BPE_CHARACTERS are reached.
int piece_counts_add(PieceCounts *counts, const Corpus *corpus, Documents documents, Error *err);
// Empties `counts` into one table, which the caller frees.
PieceTable piece_counts_take(PieceCounts *counts);
void piece_counts_free(PieceCounts *counts);

// Learns up to `wanted` merges, fewer if pairs run out, and returns how many. Frees `pieces`, to make room.
int bpe_train(Merge *out, int wanted, PieceTable *pieces);
