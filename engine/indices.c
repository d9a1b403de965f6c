// Saved tables depend on this arithmetic, so its results can never change.
#include "engine/indices.h"

#include "base/memory.h"
#include "base/random.h"
#include "engine/params.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

void indices_document_starts(int32_t *starts, TokenRows text)
{
    for (int64_t row = 0; row < text.count; row += text.seq)
        for (int t = 0, start = 0; t < text.seq; t++)
            starts[row + t] = start = text.tokens[row + t] == text.bos ? t : start;
}

// Of the `length` tokens that end at *last.
static uint32_t hash_of(uint64_t key, const int32_t *last, int length)
{
    for (int back = 0; back < length; back++)
        key = key * 0x100000001b3ULL + (uint64_t)last[-back];
    return (uint32_t)(random_next(&(Random){key}) >> 32);
}

static void hash_ngrams(int32_t *ids, TokenRows text, const PlanParam *table, uint64_t key, int first, int rows)
{
    int stop = table->by.across_documents ? -1 : text.bos;
    for (int64_t row = 0; row < text.count; row += text.seq) {
        int known = 0; // tokens of the history, up to the order
        for (int64_t t = row; t < row + text.seq; t++) {
            known = text.tokens[t] == stop ? 1 : known + (known < table->ngram);
            ids[t] = first + (int32_t)(hash_of(key, text.tokens + t, known) * (uint64_t)rows >> 32);
        }
    }
}

void indices_sign_keys(int32_t *keys, TokenRows text, const PlanParam *table)
{
    hash_ngrams(keys, text, table, params_key(table, MAX_HASHES), 0, INT32_MAX);
}

static void bucket_places(int32_t *ids, TokenRows text, const PlanParam *table)
{
    indices_document_starts(ids, text);
    for (int64_t row = 0; row < text.count; row += text.seq)
        for (int t = 0; t < text.seq; t++)
            ids[row + t] = MIN((t - ids[row + t]) / table->by.bucket, table->rows - 1);
}

// An open hash table of the latest place at which each run of tokens ended; -1 is empty. It is never full.
typedef struct {
    int32_t *places;
    size_t size; // a power of two
} LatestRuns;

// Where the last `length` tokens ended before in the same document, sets matches[t] to the latest such place.
static void match_row(int32_t *matches, const int32_t *tokens, int seq, int bos, int length, LatestRuns latest)
{
    memset(latest.places, -1, latest.size * sizeof *latest.places);
    for (int t = 0, start = 0; t < seq; t++) {
        start = tokens[t] == bos ? t : start;
        if (t - length + 1 < start)
            continue;
        size_t slot = hash_of(0, tokens + t, length) & (latest.size - 1);
        // What an earlier document left is as good as empty.
        for (int place; (place = latest.places[slot]) >= start; slot = (slot + 1) & (latest.size - 1)) {
            int same = 0;
            while (same < length && tokens[place - same] == tokens[t - same])
                same++;
            if (same == length) {
                matches[t] = place;
                break;
            }
        }
        latest.places[slot] = t;
    }
}

// The small term keeps a distance that is exactly on a bucket's edge from being rounded below it.
static int distance_bucket(int distance, int buckets, int reach)
{
    return (int)fmin(buckets * log2(distance) / log2(reach) + 1e-9, buckets - 1);
}

static void follow_matches(int32_t *ids, TokenRows text, const PlanParam *table)
{
    LatestRuns latest = {.size = 1};
    while (latest.size < 4 * (size_t)text.seq)
        latest.size *= 2;
    latest.places = xcalloc(latest.size, sizeof *latest.places);
    int none = table->rows - 1, *buckets = xcalloc((size_t)text.seq, sizeof *buckets);
    for (int distance = 1; table->by.index == INDEX_DISTANCE && distance < text.seq; distance++)
        buckets[distance] = distance_bucket(distance, none, table->by.reach);
    for (int64_t row = 0; row < text.count; row += text.seq) {
        const int32_t *tokens = text.tokens + row;
        int32_t *found = memset(ids + row, -1, (size_t)text.seq * sizeof *ids);
        for (int length = table->by.shortest; length <= table->by.longest; length++)
            match_row(found, tokens, text.seq, text.bos, length, latest);
        for (int t = 0; t < text.seq; t++)
            found[t] = found[t] < 0                     ? none
                       : table->by.index == INDEX_MATCH ? tokens[found[t] + 1]
                                                        : buckets[t - found[t]];
    }
    free(latest.places);
    free(buckets);
}

void indices_choose(int32_t *ids, TokenRows text, const PlanParam *table, int hash)
{
    int rows = table->rows / (table->by.more_hashes + 1);
    if (table->ngram)
        hash_ngrams(ids, text, table, params_key(table, (uint64_t)hash), hash * rows, rows);
    else if (table->by.index == INDEX_PLACE)
        bucket_places(ids, text, table);
    else
        follow_matches(ids, text, table);
}

// A radix sort, which for a usual vocabulary is a single pass.
void indices_sort(int32_t *order, const int32_t *ids, int64_t count, int rows)
{
    enum { BITS = 13, DIGITS = 1 << BITS };
    int32_t *earlier = NULL; // the order by the lower digits
    for (int shift = 0; shift == 0 || (int64_t)(rows - 1) >> shift; shift += BITS) {
        int32_t next[DIGITS + 1] = {0};
        for (int64_t i = 0; i < count; i++)
            next[(ids[i] >> shift & (DIGITS - 1)) + 1]++;
        for (int digit = 1; digit < DIGITS; digit++)
            next[digit] += next[digit - 1];
        if (shift)
            earlier = memcpy(xrealloc(earlier, (size_t)count, sizeof *earlier), order, (size_t)count * sizeof *earlier);
        for (int64_t i = 0; i < count; i++) {
            int32_t position = earlier ? earlier[i] : (int32_t)i;
            order[next[ids[position] >> shift & (DIGITS - 1)]++] = position;
        }
    }
    free(earlier);
}
