// Text that several documents share is either boilerplate, such as a licence, which may be in every split, or a
// document's own, whose other holders are its copies. How many documents hold each shingle tells which.
#include "prepare/splits.h"

#include "base/memory.h"
#include "base/progress.h"
#include "base/statistics.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    MAX_SCORED_BYTES = 128 << 20, // of each split, which is more than one evaluation of 21M tokens reads
    MAX_CANDIDATE_BYTES = 3 * MAX_SCORED_BYTES,
    MAX_CANDIDATES = 2 << 20,
    FEWEST_CANDIDATES = 64,
    CANDIDATES_PER_WANTED = 8,
    FIRST_PER_WANTED = 3,      // of those; the others are indexed only if these do not fill the splits
    CHANGED_WORD_LETTERS = 40, // the gap that one leaves between shared shingles
    SMALL_LOT_SHARE = 64,
    FEW_HOLDERS = 8, // text with no more holders is never boilerplate, unless they are a third of the corpus
};

// How well a document lends itself to scoring, from best to worst.
typedef enum {
    FIT_FREE,        // it has few copies or none, and dropping them loses little other text
    FIT_ENTANGLED,   // it has many copies, or shares a passage with documents that are otherwise different
    FIT_BOILERPLATE, // most of it is boilerplate
    FIT_EMPTY,       // all of it is
} Fit;

typedef struct {
    size_t documents; // that were counted
    bool guarding;    // the scored documents are chosen, and are the settled holders
    uint32_t limit;   // a document's own shingles have at most this many holders
} Census;

typedef struct {
    Census census;
    uint32_t family; // how many documents are versions of this one, itself included
    Fit fit;
} Standing;

// A copy of sorted documents with one of each, for the caller to free.
static Documents distinct_of(Documents sorted)
{
    Documents distinct = {xcalloc(sorted.count, sizeof *sorted.items), 0};
    for (size_t i = 0; i < sorted.count; i++)
        if (i == 0 || sorted.items[i].hash != sorted.items[i - 1].hash)
            distinct.items[distinct.count++] = sorted.items[i];
    return distinct;
}

// Text with more holders than this cannot be kept to one of three splits.
static size_t most_holders(const Census *census)
{
    return MAX(2, census->documents / SPLIT_COUNT);
}

// What only one scored document has was no boilerplate when that was chosen, however many copies come later.
static bool is_unique_among_scored(const Shingle *shingle, const Census *census)
{
    return census->guarding && shingle->settled == 1;
}

static bool is_own(const Shingle *shingle, const void *context)
{
    const Census *census = context;
    return shingle->holders <= census->limit &&
           (shingle->holders <= most_holders(census) || is_unique_among_scored(shingle, census));
}

// The median of the shingles' holders. If that is a large part of the corpus, it is more likely a header that they
// share, and then it is their number for the rarest tenth of the text.
static uint32_t family_size(Shingles shingles, Census census)
{
    double *holders = xcalloc(shingles.count, sizeof *holders);
    size_t count = 0, unique = 0;
    census.limit = UINT32_MAX;
    for (size_t i = 0; i < MAX(1, shingles.count - 1); i++) {
        const Shingle *shingle = &shingles.table[shingles.slots[i]];
        unique += is_unique_among_scored(shingle, &census);
        if (is_own(shingle, &census))
            holders[count++] = shingle->holders;
    }
    qsort(holders, count, sizeof *holders, compare_numbers);
    double median = holders[count / 2];
    bool header = median > (double)MAX(FEW_HOLDERS, census.documents / SCORED_SHARE) && 2 * unique < count;
    uint32_t family = count == 0 ? 1 : (uint32_t)(header ? holders[count / 10] : median);
    free(holders);
    return family;
}

static Standing standing_of(Shingles shingles, Census census, size_t size)
{
    uint32_t family = family_size(shingles, census);
    census.limit = (uint32_t)MAX(FEW_HOLDERS, 2 * (size_t)family);
    size_t count = shingles.count - 1, own = 0, shared = 0, in_longer = 0, run = 0, longest_run = 0;
    for (size_t i = 0, last = 0; i < count; i++) {
        const Shingle *shingle = &shingles.table[shingles.slots[i]];
        bool its_own = is_own(shingle, &census);
        own += its_own;
        if (!its_own || shingle->holders < 2)
            continue;
        shared++;
        in_longer += shingle->longest > 2 * size;
        run = (i - last) * shingles.stride <= CHANGED_WORD_LETTERS ? run + 1 : 1;
        last = i;
        longest_run = MAX(longest_run, run);
    }
    bool in_part = longest_run * shingles.stride >= PASSAGE_LETTERS && 2 * shared < own;
    Fit fit = count && !own                                            ? FIT_EMPTY
              : 2 * own < count                                        ? FIT_BOILERPLATE
              : family > FEW_HOLDERS || in_part || 2 * in_longer > own ? FIT_ENTANGLED
                                                                       : FIT_FREE;
    return (Standing){census, family, fit};
}

typedef struct {
    const Corpus *corpus;
    Documents distinct, candidates; // the latter are the first of the former
    size_t indexed;                 // how many of those the overlap has, and have a standing
    Overlap *overlap;
    Standing *standings;
    Split *split_of; // each candidate; SPLIT_TRAIN unless it is chosen
    size_t *chosen, chosen_count;
    bool full; // each scored split has all the documents that were wanted, or all the bytes that it may
} Choice;

static Documents first_candidates(Documents distinct, size_t count)
{
    size_t most = MIN(MAX(FEWEST_CANDIDATES, count), MAX_CANDIDATES);
    Documents first = {distinct.items, 0};
    for (int64_t bytes = 0; first.count < MIN(most, distinct.count) && bytes < MAX_CANDIDATE_BYTES;)
        bytes += first.items[first.count++].size;
    return first;
}

// It reads the whole corpus. A candidate's standing does not depend on which others are indexed.
static int index_candidates(Choice *choice, size_t count, Error *err)
{
    overlap_free(choice->overlap);
    choice->overlap = NULL;
    if (overlap_new(&choice->overlap, choice->corpus, choice->candidates, count, err) < 0 ||
        overlap_count(choice->overlap, choice->corpus, choice->distinct, err) < 0)
        return -1;
    overlap_settle(choice->overlap);
    Census census = {.documents = choice->distinct.count};
    for (size_t i = 0; i < count; i++)
        choice->standings[i] =
            standing_of(overlap_shingles(choice->overlap, i), census, choice->candidates.items[i].size);
    choice->indexed = count;
    return 0;
}

// The first `chosen` keep their claims.
static int index_the_rest(Choice *choice, size_t chosen, Error *err)
{
    if (index_candidates(choice, choice->candidates.count, err) < 0)
        return -1;
    for (const size_t *i = choice->chosen; i < choice->chosen + chosen; i++)
        overlap_claim(choice->overlap, *i, is_own, &choice->standings[*i].census);
    return 0;
}

// Fills validation and then the held-out split with candidates that are no copies of each other. A document counts for
// all of its versions, which training loses with it. *enough says that they reached a quarter of their size.
static int choose(bool *enough, Choice *choice, Fit worst, size_t wanted, Error *err)
{
    overlap_reset(choice->overlap);
    memset(choice->split_of, 0, choice->candidates.count * sizeof *choice->split_of);
    size_t taken[SPLIT_COUNT] = {0}, bytes[SPLIT_COUNT] = {0}, count = 0;
    Split split = SPLIT_VAL;
    for (size_t i = 0; i < choice->candidates.count && split < SPLIT_COUNT; i++) {
        if (i == choice->indexed && index_the_rest(choice, count, err) < 0)
            return -1;
        const Standing *standing = &choice->standings[i];
        Documents one = {&choice->candidates.items[i], 1};
        bool copy = false;
        if (standing->fit <= worst && overlap_find_copies(&copy, choice->overlap, choice->corpus, one, err) < 0)
            return -1;
        if (standing->fit > worst || copy)
            continue;
        overlap_claim(choice->overlap, i, is_own, &standing->census);
        choice->chosen[count++] = i;
        choice->split_of[i] = split;
        taken[split] += standing->family;
        bytes[split] += one.items->size;
        split += taken[split] >= wanted || bytes[split] >= MAX_SCORED_BYTES;
    }
    for (size_t i = 0; i < count && split < SPLIT_COUNT; i++) // too few for both: they share
        choice->split_of[choice->chosen[i]] = 2 * i < count ? SPLIT_VAL : SPLIT_HELDOUT;
    choice->chosen_count = count;
    choice->full = split == SPLIT_COUNT && count == taken[SPLIT_VAL] + taken[SPLIT_HELDOUT];
    *enough = count >= 2 && (2 * taken[SPLIT_VAL] >= wanted || 2 * bytes[SPLIT_VAL] >= MAX_SCORED_BYTES ||
                             2 * count >= MAX_CANDIDATES / CANDIDATES_PER_WANTED);
    return 0;
}

// Sets copies[i] for each distinct document that is scored or a copy of one. Where those would be most of the corpus,
// fewer are scored.
static int choose_sparingly(bool *copies, Choice *choice, size_t wanted, Error *err)
{
    Documents distinct = choice->distinct;
    for (size_t kept = 0;; wanted /= 2, kept = 0) {
        bool enough = false;
        for (Fit worst = FIT_FREE; worst <= FIT_EMPTY && !enough; worst++)
            if (choose(&enough, choice, worst, wanted, err) < 0)
                return -1;
        if (overlap_find_copies(copies, choice->overlap, choice->corpus, distinct, err) < 0)
            return -1;
        for (size_t i = 0; i < distinct.count; i++)
            kept += !copies[i];
        if (2 * kept < distinct.count && wanted > 1)
            continue;
        if (kept == 0 || choice->chosen_count < 2)
            return fail(err,
                        "the corpus's %zu distinct documents are near copies of each other, or share passages; it "
                        "needs at least 3 that differ, for training, validation and held-out scores",
                        distinct.count);
        return 0;
    }
}

static void note_poor_fit(const Choice *choice)
{
    size_t poor = 0;
    for (size_t i = 0; i < choice->chosen_count; i++)
        poor += choice->standings[choice->chosen[i]].fit >= FIT_BOILERPLATE;
    if (poor)
        progress_note("%zu of the %zu validation and held-out documents are mostly text that many documents share, "
                      "such as a header; it is in training too",
                      poor, choice->chosen_count);
}

static void arrange(Splits *out, Documents sorted, const Choice *choice, const bool *copies)
{
    Documents distinct = choice->distinct;
    Document *next = sorted.items;
    *out = (Splits){.plain = choice->full && choice->chosen[choice->chosen_count - 1] == choice->chosen_count - 1};
    for (size_t i = 0, own = 0; i < sorted.count; i++) {
        own += sorted.items[i].hash != distinct.items[own].hash;
        out->plain &= copies[own] == (own < choice->chosen_count);
        if (!copies[own])
            *next++ = sorted.items[i];
    }
    out->of[SPLIT_TRAIN] = (Documents){sorted.items, (size_t)(next - sorted.items)};
    for (size_t i = 0; i < choice->chosen_count; i++) {
        Documents *split = &out->of[choice->split_of[choice->chosen[i]]];
        *split = (Documents){split->count ? split->items : next, split->count + 1};
        *next++ = distinct.items[choice->chosen[i]];
    }
    out->dropped = sorted.items + sorted.count - next;
}

int splits_make(Splits *out, const Corpus *corpus, Documents sorted, size_t wanted, Error *err)
{
    Documents distinct = distinct_of(sorted), candidates = first_candidates(distinct, CANDIDATES_PER_WANTED * wanted);
    Choice choice = {.corpus = corpus,
                     .distinct = distinct,
                     .candidates = candidates,
                     .standings = xcalloc(candidates.count, sizeof *choice.standings),
                     .split_of = xcalloc(candidates.count, sizeof *choice.split_of),
                     .chosen = xcalloc(candidates.count, sizeof *choice.chosen)};
    bool *copies = xcalloc(distinct.count, sizeof *copies);
    int status = -1;
    if (distinct.count < SPLIT_COUNT) {
        error_set(err,
                  "the corpus has %zu distinct document%s; it needs at least 3, for training, validation and "
                  "held-out scores",
                  distinct.count, distinct.count == 1 ? "" : "s");
        goto done;
    }
    // The index is most of prepare's memory, and a corpus with few copies needs few candidates.
    if (index_candidates(&choice, first_candidates(distinct, FIRST_PER_WANTED * wanted).count, err) < 0 ||
        choose_sparingly(copies, &choice, wanted, err) < 0)
        goto done;
    note_poor_fit(&choice);
    arrange(out, sorted, &choice, copies);
    status = 0;
done:
    overlap_free(choice.overlap);
    free(choice.standings);
    free(choice.split_of);
    free(choice.chosen);
    free(copies);
    free(distinct.items);
    return status;
}

int guard_open(Guard *out, const Corpus *corpus, Documents scored, Error *err)
{
    *out = (Guard){.scored = scored.count, .scored_bytes = documents_bytes(scored)};
    if (overlap_new(&out->overlap, corpus, scored, scored.count, err) < 0 ||
        overlap_count(out->overlap, corpus, scored, err) < 0)
        return -1;
    overlap_settle(out->overlap);
    return 0;
}

// Boilerplate is told anew among each lot of documents, as a later file may have a licence that the first had not.
// That takes time in proportion to the scored text, so a much smaller lot goes by the scored documents alone.
static int claim_among(Guard *guard, const Corpus *corpus, Documents documents, Error *err)
{
    bool small = SMALL_LOT_SHARE * documents_bytes(documents) < guard->scored_bytes;
    if (small && guard->claimed_alone)
        return 0;
    guard->claimed_alone = small;
    Documents sorted = {guard->kept.items, small ? 0 : documents.count};
    memcpy(sorted.items, documents.items, sorted.count * sizeof *sorted.items);
    documents_sort(sorted);
    Documents distinct = distinct_of(sorted);
    overlap_reset(guard->overlap);
    int status = overlap_count(guard->overlap, corpus, distinct, err);
    for (size_t i = 0; i < guard->scored && status == 0; i++) {
        Census census = {.documents = guard->scored + distinct.count, .guarding = true};
        Standing standing = standing_of(overlap_shingles(guard->overlap, i), census, 0);
        overlap_claim(guard->overlap, i, is_own, &standing.census);
    }
    free(distinct.items);
    return status;
}

int guard_filter(Documents *documents, Guard *guard, const Corpus *corpus, Error *err)
{
    Documents *kept = &guard->kept;
    *kept = (Documents){xrealloc(kept->items, documents->count, sizeof *kept->items), documents->count};
    bool *copies = xcalloc(documents->count, sizeof *copies);
    int status = claim_among(guard, corpus, *documents, err) < 0
                     ? -1
                     : overlap_find_copies(copies, guard->overlap, corpus, *documents, err);
    kept->count = 0;
    for (size_t i = 0; i < documents->count; i++)
        if (!copies[i])
            kept->items[kept->count++] = documents->items[i];
    *documents = *kept;
    free(copies);
    return status;
}

void guard_close(Guard *guard)
{
    overlap_free(guard->overlap);
    free(guard->kept.items);
    *guard = (Guard){0};
}
