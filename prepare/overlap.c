#include "prepare/overlap.h"

#include "base/memory.h"
#include "base/text.h"
#include "data/hash.h"
#include "data/unicode_table.h"

#include <locale.h>
#include <stdlib.h>
#include <sys/param.h>
#include <wctype.h>

enum {
    SHINGLE_LETTERS = 24,
    // The stride grows with the indexed text, which keeps the table to about a million shingles until it is the
    // longest.
    SHORTEST_STRIDE = 4,
    LONGEST_STRIDE = 32,
    SHINGLES_WANTED = 1 << 20,
    LONGEST_EDIT = 100, // letters that may differ within a passage
    FIRST_IDEOGRAPHIC = 0x3000,
    CODES = 1 << 16,
    BLOCK = 256,
};

typedef struct {
    uint32_t slot, at, owner;
} Hit;

typedef struct {
    Buffer letters, hits;
    uint64_t *seen; // a bit for each slot, clear between documents
    // The shingles of one block that pass the filter, and their places:
    uint64_t hashes[BLOCK];
    size_t passed[BLOCK];
} __attribute__((aligned(64))) Searcher;

struct Overlap {
    uint16_t spellings[CODES]; // what each character is written as: 0 for nothing, else one byte or two
    size_t stride, capacity, filter_words;
    Shingle *table;
    uint64_t *filter; // three bits of one word for each shingle, so that few searches reach the table
    uint32_t *slots, *owned;
    size_t *first_slot; // of each indexed document, and of the end
    Buffer scratch;
    Searcher searchers[MAX_THREADS];
};

static uint64_t shingle_hash(const char *letters)
{
    uint64_t words[SHINGLE_LETTERS / 8];
    memcpy(words, letters, sizeof words);
    return hash_words(hash_words(words[0], words[1]), words[2]) | 1;
}

static uint64_t whole_hash(const Buffer *letters)
{
    return hash_bytes(letters->data, letters->size) | 1;
}

static size_t scaled(uint64_t hash, size_t bound)
{
    return (size_t)((__uint128_t)hash * bound >> 64);
}

static uint64_t filter_bits(uint64_t hash)
{
    return 1ULL << (hash >> 1 & 63) | 1ULL << (hash >> 7 & 63) | 1ULL << (hash >> 13 & 63);
}

// The shingle's slot, or the empty one where it would go.
static uint32_t find_slot(const Overlap *overlap, uint64_t hash)
{
    size_t slot = scaled(hash, overlap->capacity);
    while (overlap->table[slot].hash && overlap->table[slot].hash != hash)
        slot = slot + 1 == overlap->capacity ? 0 : slot + 1;
    return (uint32_t)slot;
}

static uint32_t insert(Overlap *overlap, uint64_t hash)
{
    uint32_t slot = find_slot(overlap, hash);
    overlap->table[slot].hash = hash;
    overlap->filter[scaled(hash, overlap->filter_words)] |= filter_bits(hash);
    return slot;
}

// A letter of an alphabet takes one byte, and any other two, so that a byte says about as much in every script.
static uint16_t spell(uint32_t code)
{
    return (uint16_t)(code < 0x80 || code >= FIRST_IDEOGRAPHIC ? code : 0x80 | (code & 0x7f));
}

static int fill_spellings(Overlap *out, Error *err)
{
    locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    if (!unicode)
        return fail_errno(err, "cannot load the locale C.UTF-8, which tells upper case from lower");
    const CodeRange *const tables[] = {unicode_letters, unicode_numbers};
    for (size_t i = 0; i < 2; i++)
        for (const CodeRange *range = tables[i]; range->last; range++)
            for (uint32_t code = range->first; code <= range->last && code < CODES; code++)
                out->spellings[code] = spell(towlower_l(towupper_l(code, unicode), unicode));
    freelocale(unicode);
    return 0;
}

// Replaces the contents of `out`. A text without letters is kept, less its white space.
static void letters_of(Buffer *out, const Overlap *overlap, const char *text, size_t size)
{
    buffer_resize(out, 0);
    char *room = buffer_reserve(out, size + sizeof(uint16_t));
    size_t count = 0;
    for (size_t at = 0; at < size;) {
        uint32_t code = (unsigned char)text[at];
        int length = code < 0x80 ? 1 : utf8_decode(&code, text + at, size - at);
        uint16_t spelling = length == 0 ? 0 : code < CODES ? overlap->spellings[code] : (uint16_t)code;
        memcpy(room + count, &spelling, sizeof spelling);
        count += (size_t)(spelling > 0) + (spelling > 0xff);
        at += length ? (size_t)length : 1;
    }
    for (size_t at = count ? size : 0; at < size; at++)
        if ((unsigned char)text[at] > ' ')
            room[count++] = text[at];
    buffer_resize(out, count);
}

static int index_documents(Overlap *overlap, const Corpus *corpus, Documents documents, Error *err)
{
    Buffer *letters = &overlap->searchers[0].letters;
    size_t count = 0;
    for (size_t i = 0; i < documents.count; i++) {
        const char *text = NULL;
        if (corpus_text(&text, corpus, &documents.items[i], &overlap->scratch, err) < 0)
            return -1;
        letters_of(letters, overlap, text, documents.items[i].size);
        for (size_t at = 0; at + SHINGLE_LETTERS <= letters->size; at += overlap->stride)
            overlap->slots[count++] = insert(overlap, shingle_hash(letters->data + at));
        overlap->slots[count++] = insert(overlap, whole_hash(letters));
        overlap->first_slot[i + 1] = count;
    }
    return 0;
}

int overlap_new(Overlap **out, const Corpus *corpus, Documents documents, size_t count, Error *err)
{
    Overlap *overlap = xcalloc_aligned(1, sizeof *overlap);
    size_t stride = (size_t)documents_bytes(documents) / SHINGLES_WANTED;
    overlap->stride = stride < SHORTEST_STRIDE ? SHORTEST_STRIDE : stride > LONGEST_STRIDE ? LONGEST_STRIDE : stride;
    documents.count = count;
    size_t most = (size_t)documents_bytes(documents) / overlap->stride + 2 * documents.count;
    overlap->capacity = most + most / 4 + 1;
    overlap->filter_words = most / 4 + 1;
    overlap->table = xcalloc_aligned(overlap->capacity, sizeof *overlap->table);
    overlap->filter = xcalloc_aligned(overlap->filter_words, sizeof *overlap->filter);
    overlap->slots = xcalloc(most, sizeof *overlap->slots);
    overlap->owned = xcalloc(documents.count, sizeof *overlap->owned);
    overlap->first_slot = xcalloc(documents.count + 1, sizeof *overlap->first_slot);
    if (fill_spellings(overlap, err) < 0 || index_documents(overlap, corpus, documents, err) < 0) {
        overlap_free(overlap);
        return -1;
    }
    *out = overlap;
    return 0;
}

void overlap_free(Overlap *overlap)
{
    if (!overlap)
        return;
    for (Searcher *searcher = overlap->searchers; searcher < overlap->searchers + MAX_THREADS; searcher++) {
        buffer_free(&searcher->letters);
        buffer_free(&searcher->hits);
        free(searcher->seen);
    }
    buffer_free(&overlap->scratch);
    free(overlap->table);
    free(overlap->filter);
    free(overlap->slots);
    free(overlap->owned);
    free(overlap->first_slot);
    free(overlap);
}

Shingles overlap_shingles(const Overlap *overlap, size_t indexed)
{
    const size_t *first = &overlap->first_slot[indexed];
    return (Shingles){overlap->slots + first[0], first[1] - first[0], overlap->stride, overlap->table};
}

static void look_up(Searcher *searcher, const Overlap *overlap, uint64_t hash, size_t at)
{
    uint32_t slot = find_slot(overlap, hash);
    if (!overlap->table[slot].hash || searcher->seen[slot / 64] >> slot % 64 & 1)
        return;
    searcher->seen[slot / 64] |= 1ULL << slot % 64;
    buffer_append(&searcher->hits, &(Hit){slot, (uint32_t)at, overlap->table[slot].owner}, sizeof(Hit));
}

// Lists where each indexed shingle first occurs in the text's letters, and returns how many do.
static size_t search(Searcher *searcher, const Overlap *overlap, const char *text, size_t size)
{
    Buffer *letters = &searcher->letters;
    letters_of(letters, overlap, text, size);
    if (!searcher->seen)
        searcher->seen = xcalloc(overlap->capacity / 64 + 1, sizeof *searcher->seen);
    buffer_resize(&searcher->hits, 0);
    uint64_t *hashes = searcher->hashes;
    size_t *passed = searcher->passed;
    size_t places = letters->size < SHINGLE_LETTERS ? 0 : letters->size - SHINGLE_LETTERS + 1;
    for (size_t first = 0; first < places; first += BLOCK) {
        // A large filter is in no cache, so the block's words are all asked for before any is read.
        size_t count = 0, block = MIN(BLOCK, places - first);
        for (size_t i = 0; i < block; i++) {
            hashes[i] = shingle_hash(letters->data + first + i);
            __builtin_prefetch(&overlap->filter[scaled(hashes[i], overlap->filter_words)]);
        }
        for (size_t i = 0; i < block; i++) {
            uint64_t hash = hashes[count] = hashes[i], bits = filter_bits(hash);
            passed[count] = first + i;
            count += (overlap->filter[scaled(hash, overlap->filter_words)] & bits) == bits;
        }
        for (size_t i = 0; i < count; i++)
            __builtin_prefetch(&overlap->table[scaled(hashes[i], overlap->capacity)]);
        for (size_t i = 0; i < count; i++)
            look_up(searcher, overlap, hashes[i], passed[i]);
    }
    look_up(searcher, overlap, whole_hash(letters), letters->size);
    size_t count = searcher->hits.size / sizeof(Hit);
    for (size_t i = 0; i < count; i++)
        searcher->seen[((const Hit *)searcher->hits.data)[i].slot / 64] = 0;
    return count;
}

static void count_holder(void *context, const Document *document, const char *text, int worker)
{
    Overlap *overlap = context;
    Searcher *searcher = &overlap->searchers[worker];
    size_t count = search(searcher, overlap, text, document->size);
    for (size_t i = 0; i < count; i++) {
        Shingle *shingle = &overlap->table[((const Hit *)searcher->hits.data)[i].slot];
        __atomic_fetch_add(&shingle->holders, 1, __ATOMIC_RELAXED);
        uint32_t longest = __atomic_load_n(&shingle->longest, __ATOMIC_RELAXED);
        while (longest < document->size && !__atomic_compare_exchange_n(&shingle->longest, &longest, document->size,
                                                                        true, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
            continue;
    }
}

static int by_owner_and_place(const void *left, const void *right)
{
    const Hit *a = left, *b = right;
    return a->owner != b->owner ? (a->owner > b->owner) - (a->owner < b->owner) : (a->at > b->at) - (a->at < b->at);
}

static bool is_copy(const Overlap *overlap, Hit *hits, size_t count, size_t letters)
{
    size_t owned = 0;
    for (size_t i = 0; i < count; i++)
        if (hits[i].owner)
            hits[owned++] = hits[i];
    if (owned > 1)
        qsort(hits, owned, sizeof *hits, by_owner_and_place);
    for (size_t i = 0, shared = 0, run = 0; i < owned; i++) {
        bool same_owner = i > 0 && hits[i].owner == hits[i - 1].owner;
        shared = same_owner ? shared + 1 : 1;
        run = same_owner && hits[i].at - hits[i - 1].at <= SHINGLE_LETTERS + LONGEST_EDIT ? run + 1 : 1;
        if (hits[i].at == letters || run * overlap->stride >= PASSAGE_LETTERS ||
            2 * shared >= overlap->owned[hits[i].owner - 1] || 2 * shared * overlap->stride + SHINGLE_LETTERS > letters)
            return true;
    }
    return false;
}

typedef struct {
    Overlap *overlap;
    const Document *first;
    bool *copies;
} CopySearch;

static void note_copy(void *context, const Document *document, const char *text, int worker)
{
    const CopySearch *job = context;
    Searcher *searcher = &job->overlap->searchers[worker];
    size_t count = search(searcher, job->overlap, text, document->size);
    job->copies[document - job->first] =
        is_copy(job->overlap, (Hit *)searcher->hits.data, count, searcher->letters.size);
}

int overlap_count(Overlap *overlap, const Corpus *corpus, Documents documents, Error *err)
{
    return corpus_visit(corpus, documents, "looking for copies", count_holder, overlap, err);
}

int overlap_find_copies(bool *copies, Overlap *overlap, const Corpus *corpus, Documents documents, Error *err)
{
    CopySearch job = {overlap, documents.items, copies};
    return corpus_visit(corpus, documents, "looking for copies", note_copy, &job, err);
}

void overlap_settle(Overlap *overlap)
{
    for (size_t i = 0; i < overlap->capacity; i++)
        overlap->table[i].settled = overlap->table[i].holders;
}

void overlap_claim(Overlap *overlap, size_t indexed, ShingleTest *is_own, const void *context)
{
    Shingles shingles = overlap_shingles(overlap, indexed);
    overlap->owned[indexed] = 0;
    for (size_t i = 0; i < shingles.count; i++) {
        Shingle *shingle = &overlap->table[shingles.slots[i]];
        bool whole = i + 1 == shingles.count;
        if (!shingle->owner && (whole || is_own(shingle, context))) {
            shingle->owner = (uint32_t)indexed + 1;
            overlap->owned[indexed] += !whole;
        }
    }
}

void overlap_reset(Overlap *overlap)
{
    for (size_t i = 0; i < overlap->capacity; i++) {
        overlap->table[i].owner = 0;
        overlap->table[i].holders = overlap->table[i].settled;
    }
}
