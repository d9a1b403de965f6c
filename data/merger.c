#include "data/merger.h"

#include "base/memory.h"
#include "base/random.h"
#include "data/heap.h"

#include <assert.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { NO_MERGE = 0xffff, SCAN_LIMIT = 255 }; // the highest ids are special, so no merge makes 0xffff

typedef struct {
    uint32_t pair, merged; // all ones in an empty slot
} MergeSlot;

// A short cut for text outside ASCII, where most merges only put a character's bytes together. A character may start
// out as its token if no earlier merge could take one of its bytes for a neighbour: then its merges are sure to happen,
// and nothing else depends on when.
typedef struct {
    Token tokens[1 << 16]; // by code point; 0 if the character is not one token
    // The first merge that joins part of a character to something else, by the two bytes that meet.
    Token first_theft[256][256];
} Characters;

// A cuckoo table: a pair is in one of two slots, so a look-up has no branch to mispredict.
struct Merger {
    MergeSlot *slots;
    uint64_t multiplier;
    size_t mask;
    Characters characters;
};

static inline MergeSlot *slot_for(const Merger *merger, uint32_t pair, int choice)
{
    return &merger->slots[(pair * merger->multiplier >> (choice ? 44 : 24)) & merger->mask];
}

static inline Token merged_id(const Merger *merger, Token left, Token right)
{
    uint32_t pair = (uint32_t)left << 16 | right;
    MergeSlot first = *slot_for(merger, pair, 0), second = *slot_for(merger, pair, 1);
    return (Token)((first.merged | -(uint32_t)(first.pair != pair)) &
                   (second.merged | -(uint32_t)(second.pair != pair)));
}

// False if the pairs push one another round in a circle.
static bool insert(Merger *merger, MergeSlot homeless)
{
    MergeSlot *slot = slot_for(merger, homeless.pair, 0);
    for (int moves = 0; moves < 100; moves++) {
        MergeSlot evicted = *slot;
        *slot = homeless;
        if (evicted.merged == UINT32_MAX)
            return true;
        homeless = evicted;
        slot = slot_for(merger, homeless.pair, slot_for(merger, homeless.pair, 0) == slot);
    }
    return false;
}

static bool fill_slots(Merger *merger, const Merge *merges, int merge_count)
{
    memset(merger->slots, 0xff, (merger->mask + 1) * sizeof(MergeSlot));
    for (int i = 0; i < merge_count; i++)
        if (merged_id(merger, merges[i].left, merges[i].right) == NO_MERGE &&
            !insert(merger, (MergeSlot){(uint32_t)merges[i].left << 16 | merges[i].right, 256 + (uint32_t)i}))
            return false;
    return true;
}

enum { HEAD_BYTES = 3 };

// As much of a token's spelling as matters here.
typedef struct {
    unsigned char head[HEAD_BYTES], last;
    unsigned length; // at most HEAD_BYTES + 1
} Spelling;

static bool continues(unsigned char byte)
{
    return (byte & 0xc0) == 0x80;
}

// The length of the character of two or three bytes at `bytes`, or 0.
static inline size_t read_character(unsigned *code, const unsigned char *bytes, size_t size)
{
    if (size < 2 || bytes[0] < 0xc2 || bytes[0] >= 0xf0 || !continues(bytes[1]))
        return 0;
    *code = (bytes[0] & 0x1fU) << 6 | (bytes[1] & 0x3fU);
    if (bytes[0] < 0xe0)
        return 2;
    if (size < 3 || !continues(bytes[2]))
        return 0;
    *code = *code << 6 | (bytes[2] & 0x3fU);
    return *code >= 0x800 ? 3 : 0;
}

static Spelling join(Spelling left, Spelling right)
{
    for (unsigned i = 0; i < right.length && left.length <= HEAD_BYTES; i++, left.length++)
        if (left.length < HEAD_BYTES)
            left.head[left.length] = right.head[i];
    left.last = right.last;
    return left;
}

static bool could_steal(Spelling left, Spelling right)
{
    bool left_is_an_end = left.length <= 2 && continues(left.head[0]) && continues(left.last);
    bool right_is_a_start = right.head[0] >= 0xc0 && right.length < (right.head[0] < 0xe0 ? 2U : 3U);
    return left_is_an_end || right_is_a_start;
}

// What a character's bytes merge into on their own, or NO_MERGE if they stay apart.
static Token merge_alone(Spelling character, const Merger *merger)
{
    const unsigned char *bytes = character.head;
    Token front = merged_id(merger, bytes[0], bytes[1]);
    if (character.length == 2)
        return front;
    Token back = merged_id(merger, bytes[1], bytes[2]);
    return front <= back ? merged_id(merger, front, bytes[2]) : merged_id(merger, bytes[0], back);
}

static void characters_fill(Merger *merger, const Merge *merges, int merge_count)
{
    Characters *out = &merger->characters;
    memset(out->tokens, 0, sizeof out->tokens);
    memset(out->first_theft, 0xff, sizeof out->first_theft);
    Spelling *spellings = xcalloc(256 + (size_t)merge_count, sizeof *spellings);
    for (int byte = 0; byte < 256; byte++)
        spellings[byte] = (Spelling){{(unsigned char)byte}, (unsigned char)byte, 1};
    for (int i = 0; i < merge_count; i++) {
        Spelling left = spellings[merges[i].left], right = spellings[merges[i].right];
        Spelling made = spellings[256 + i] = join(left, right);
        Token *theft = &out->first_theft[left.last][right.head[0]], token = (Token)(256 + i);
        if (could_steal(left, right) && *theft == NO_MERGE)
            *theft = token;
        unsigned code = 0;
        if (read_character(&code, made.head, made.length) == made.length && merge_alone(made, merger) == token)
            out->tokens[code] = token;
    }
    free(spellings);
}

// Writes the piece as bytes and whole characters, and returns how many tokens that makes.
static size_t characters_apply(Token *out, const Characters *characters, const unsigned char *piece, size_t size)
{
    size_t count = 0;
    for (size_t at = 0; at < size;) {
        unsigned code = 0;
        size_t end = at + read_character(&code, piece + at, size - at);
        Token token = end > at ? characters->tokens[code] : 0;
        bool whole = token && (at == 0 || characters->first_theft[piece[at - 1]][piece[at]] > token) &&
                     (end == size || characters->first_theft[piece[end - 1]][piece[end]] > token);
        out[count++] = whole ? token : piece[at];
        at = whole ? end : at + 1;
    }
    return count;
}

Merger *merger_new(const Merge *merges, int merge_count)
{
    size_t slots = 16;
    while (slots < 4 * (size_t)merge_count)
        slots *= 2;
    Merger *merger = xmalloc(sizeof *merger);
    merger->slots = xcalloc(slots, sizeof(MergeSlot));
    merger->mask = slots - 1;
    Random random = {1};
    do
        merger->multiplier = random_next(&random);
    while (!fill_slots(merger, merges, merge_count));
    characters_fill(merger, merges, merge_count);
    return merger;
}

void merger_free(Merger *merger)
{
    if (merger)
        free(merger->slots);
    free(merger);
}

enum { LANES = 8, SCANS_AT_ONCE = 12 };

// What a place would merge into, and then the place. As a float, because every CPU has a vector minimum of those.
static inline float offer_at(Token merged, size_t place)
{
    return (float)(merged << 8 | (int)place);
}

static inline float lesser(float a, float b)
{
    return a < b ? a : b;
}

static inline uint32_t best_offer(const float *offers, size_t count)
{
    float low[LANES / 2], high[LANES / 2];
    memcpy(low, offers, sizeof low);
    memcpy(high, offers + LANES / 2, sizeof high);
    for (size_t at = LANES; at < count; at += LANES) {
        for (size_t i = 0; i < LANES / 2; i++) {
            low[i] = lesser(low[i], offers[at + i]);
            high[i] = lesser(high[i], offers[at + LANES / 2 + i]);
        }
    }
    for (size_t i = 0; i < LANES / 2; i++)
        low[i] = lesser(low[i], high[i]);
    return (uint32_t)lesser(lesser(low[0], low[1]), lesser(low[2], low[3]));
}

// A piece being merged by scanning, which is quadratic, and the faster way for all but very long pieces. Tokens stay at
// the place of their first byte, in a ring that place `size` closes; its token merges with nothing, so the two ends
// need no tests.
typedef struct {
    MergeJob *job;
    size_t size;
    float offers[SCAN_LIMIT + LANES];
    Token tokens[SCAN_LIMIT + 1];
    uint8_t previous[SCAN_LIMIT + 1], next[SCAN_LIMIT + 1];
} Scan;

static void scan_begin(Scan *scan, MergeJob *job, const Merger *merger)
{
    size_t size = scan->size =
        characters_apply(scan->tokens, &merger->characters, (const unsigned char *)job->piece, job->size);
    scan->job = job;
    for (size_t i = 0; i < size; i++) {
        scan->offers[i] = offer_at(merged_id(merger, scan->tokens[i], scan->tokens[i + (i + 1 < size)]), i);
        scan->previous[i + 1] = (uint8_t)i;
        scan->next[i] = (uint8_t)(i + 1);
    }
    for (size_t i = 0; i < LANES; i++)
        scan->offers[size - 1 + i] = offer_at(NO_MERGE, 0);
    scan->tokens[size] = NO_MERGE;
    scan->previous[0] = (uint8_t)size;
}

static void scan_end(const Scan *scan)
{
    Token *out = scan->job->tokens;
    for (size_t i = 0; i < scan->size; i = scan->next[i])
        *out++ = scan->tokens[i];
    scan->job->count = (size_t)(out - scan->job->tokens);
}

typedef struct {
    Scan *scan;
    uint32_t best;
    uint8_t place, absorbed, before, after;
    Token merged, token_before, token_after;
} MergeStep;

// One merge is a long chain of loads that each wait for the last. So several pieces take each stage in turn, and the
// CPU overlaps their waits.
static void scan_together(Scan *scans, size_t count, const Merger *merger)
{
    MergeStep steps[SCANS_AT_ONCE];
    for (size_t i = 0; i < count; i++)
        steps[i].scan = &scans[i];
    while (count > 0) {
        for (MergeStep *step = steps; step < steps + count; step++)
            step->best = best_offer(step->scan->offers, step->scan->size);
        for (MergeStep *step = steps; step < steps + count;) {
            const Scan *scan = step->scan;
            if (step->best >> 8 == NO_MERGE) {
                scan_end(scan);
                *step = steps[--count];
                continue;
            }
            uint8_t place = (uint8_t)step->best, absorbed = scan->next[place];
            uint8_t before = scan->previous[place], after = scan->next[absorbed];
            *step = (MergeStep){
                step->scan,           step->best,         place, absorbed, before, after, (Token)(step->best >> 8),
                scan->tokens[before], scan->tokens[after]};
            step++;
        }
        for (const MergeStep *step = steps; step < steps + count; step++) {
            MergeStep now = *step;
            Token left = merged_id(merger, now.token_before, now.merged),
                  right = merged_id(merger, now.merged, now.token_after);
            now.scan->tokens[now.place] = now.merged;
            now.scan->next[now.place] = now.after;
            now.scan->previous[now.after] = now.place;
            now.scan->offers[now.absorbed] = offer_at(NO_MERGE, 0);
            now.scan->offers[now.before] = offer_at(left, now.before);
            now.scan->offers[now.place] = offer_at(right, now.place);
        }
    }
}

typedef struct {
    uint32_t previous, next;
} Symbol;

static void offer(Heap *heap, const Merger *merger, const Token *tokens, uint32_t left, uint32_t right)
{
    Token merged = merged_id(merger, tokens[left], tokens[right]);
    if (merged != NO_MERGE)
        heap_push(heap, (HeapItem){.key = merged, .tie = left});
}

// Tokens stay at the place of their first byte, in a linked list. An absorbed one becomes NO_MERGE, which no merge
// uses.
static size_t merge_by_heap(Token *tokens, uint32_t count, const Merger *merger)
{
    Symbol *links = xcalloc(count + 1, sizeof *links);
    Heap heap = {0};
    for (uint32_t i = 0; i < count; i++) {
        links[i] = (Symbol){i - 1, i + 1};
        if (i + 1 < count)
            offer(&heap, merger, tokens, i, i + 1);
    }
    while (heap.count) {
        HeapItem top = heap_pop(&heap);
        uint32_t left = top.tie, right = links[left].next;
        if (right == count || merged_id(merger, tokens[left], tokens[right]) != top.key)
            continue;
        tokens[left] = (Token)top.key;
        tokens[right] = NO_MERGE;
        right = links[left].next = links[right].next;
        links[right].previous = left;
        if (left > 0)
            offer(&heap, merger, tokens, links[left].previous, left);
        if (right < count)
            offer(&heap, merger, tokens, left, right);
    }
    size_t kept = 0;
    for (uint32_t i = 0; i < count; i = links[i].next)
        tokens[kept++] = tokens[i];
    free(links);
    free(heap.items);
    return kept;
}

void merger_apply(const Merger *merger, MergeJob *jobs, size_t count)
{
    Scan scans[SCANS_AT_ONCE];
    size_t begun = 0;
    for (MergeJob *job = jobs; job < jobs + count; job++) {
        assert(job->size > 0);
        if (job->size <= SCAN_LIMIT) {
            scan_begin(&scans[begun++], job, merger);
        } else {
            for (size_t i = 0; i < job->size; i++)
                job->tokens[i] = (unsigned char)job->piece[i];
            job->count = merge_by_heap(job->tokens, (uint32_t)job->size, merger);
        }
        if (begun == SCANS_AT_ONCE || job + 1 == jobs + count) {
            scan_together(scans, begun, merger);
            begun = 0;
        }
    }
}
