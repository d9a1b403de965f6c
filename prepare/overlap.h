// Finds the documents that share text with a few indexed ones, in one pass and in memory that depends on those alone.
//
// A text is compared by its letters and digits alone, in one case. Spacing, line breaks, punctuation and markup's signs
// then make no difference, and a script without spaces needs no rule of its own.
//
// A shingle is a run of 24 letters. The index has every n-th shingle of its documents, and one for the whole of each. A
// search looks up every shingle, so it does not matter where a text begins or was cut.
#pragma once

#include "prepare/readers/corpus.h"

// A shared run of this many letters, about 25 words, is copied text and no mere turn of phrase.
enum { PASSAGE_LETTERS = 100 };

typedef struct {
    uint64_t hash;    // 0 in an empty slot
    uint32_t holders; // documents that have it, of those counted
    uint32_t longest; // the size of the longest of them
    uint32_t settled; // the holders at overlap_settle
    uint32_t owner;   // 1 + the indexed document that has claimed it, or 0
} Shingle;

typedef struct Overlap Overlap;

// The shingles of an indexed document, in order. The last stands for the whole, and each other for `stride` letters.
typedef struct {
    const uint32_t *slots;
    size_t count, stride;
    const Shingle *table;
} Shingles;

// Indexes the first `count` documents just as it would among them all. They are known by their places. On success the
// caller releases *out with overlap_free.
int overlap_new(Overlap **out, const Corpus *corpus, Documents documents, size_t count, Error *err);
void overlap_free(Overlap *overlap);
Shingles overlap_shingles(const Overlap *overlap, size_t indexed);

// Adds these documents to each shingle's holders.
int overlap_count(Overlap *overlap, const Corpus *corpus, Documents documents, Error *err);
// Keeps the present counts as `settled`, for overlap_reset to go back to.
void overlap_settle(Overlap *overlap);
// Goes back to those counts, with no shingle claimed.
void overlap_reset(Overlap *overlap);

// Makes an indexed document the owner of its whole, and of its free shingles that `is_own` accepts.
typedef bool ShingleTest(const Shingle *shingle, const void *context);
void overlap_claim(Overlap *overlap, size_t indexed, ShingleTest *is_own, const void *context);

// Sets copies[i] if documents[i] has the same letters as an owner, or of one owner's shingles a passage, or half, or so
// many that they make half of its own text.
int overlap_find_copies(bool *copies, Overlap *overlap, const Corpus *corpus, Documents documents, Error *err);
