#include "prepare/overlap.h"

#include "base/memory.h"
#include "base/progress.h"
#include "data/hash.h"
#include "prepare/letters.h"

#include <stdlib.h>

enum {
    SHINGLE_LETTERS = 24,
    // The stride grows with the indexed text, which keeps the table to about a million shingles until it is the
    // longest.
    SHORTEST_STRIDE = 4,
    LONGEST_STRIDE = 32,
    SHINGLES_WANTED = 1 << 20,
    LONGEST_EDIT = 100, // letters that may differ within a passage
    TASK_BYTES = 1 << 20,
    BLOCK = 256,
};

typedef struct {
    uint32_t slot, at, owner;
} Hit;

typedef struct {
    Buffer text, letters, hits;
    uint64_t *seen; // a bit for each slot, clear between documents
    // The shingles of one block that pass the filter, and their places:
    uint64_t hashes[BLOCK];
    size_t passed[BLOCK];
} __attribute__((aligned(64))) Searcher;

struct Overlap {
    Letters letters;
    size_t stride, capacity, filter_words;
    Shingle *table;
    uint64_t *filter; // three bits of one word for each shingle, so that few searches reach the table
    uint32_t *slots, *owned;
    size_t *first_slot; // of each indexed document, and of the end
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

static int read_letters(Searcher *searcher, const Overlap *overlap, const Corpus *corpus, const Document *document,
                        Error *err)
{
    const char *text = NULL;
    if (corpus_text(&text, corpus, document, &searcher->text, err) < 0)
        return -1;
    letters_of(&searcher->letters, &overlap->letters, text, document->size);
    return 0;
}

static int index_documents(Overlap *overlap, const Corpus *corpus, Documents documents, Error *err)
{
    const Buffer *letters = &overlap->searchers[0].letters;
    size_t count = 0;
    for (size_t i = 0; i < documents.count; i++) {
        if (read_letters(&overlap->searchers[0], overlap, corpus, &documents.items[i], err) < 0)
            return -1;
        for (size_t at = 0; at + SHINGLE_LETTERS <= letters->size; at += overlap->stride)
            overlap->slots[count++] = insert(overlap, shingle_hash(letters->data + at));
        overlap->slots[count++] = insert(overlap, whole_hash(letters));
        overlap->first_slot[i + 1] = count;
    }
    return 0;
}

int overlap_new(Overlap **out, const Corpus *corpus, Documents documents, Error *err)
{
    Overlap *overlap = xcalloc_aligned(1, sizeof *overlap);
    size_t bytes = (size_t)documents_bytes(documents), stride = bytes / SHINGLES_WANTED;
    overlap->stride = stride < SHORTEST_STRIDE ? SHORTEST_STRIDE : stride > LONGEST_STRIDE ? LONGEST_STRIDE : stride;
    size_t most = bytes / overlap->stride + 2 * documents.count;
    overlap->capacity = most + most / 4 + 1;
    overlap->filter_words = most / 4 + 1;
    overlap->table = xcalloc_aligned(overlap->capacity, sizeof *overlap->table);
    overlap->filter = xcalloc_aligned(overlap->filter_words, sizeof *overlap->filter);
    overlap->slots = xcalloc(most, sizeof *overlap->slots);
    overlap->owned = xcalloc(documents.count, sizeof *overlap->owned);
    overlap->first_slot = xcalloc(documents.count + 1, sizeof *overlap->first_slot);
    if (letters_fill(&overlap->letters, err) < 0 || index_documents(overlap, corpus, documents, err) < 0) {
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
        buffer_free(&searcher->text);
        buffer_free(&searcher->letters);
        buffer_free(&searcher->hits);
        free(searcher->seen);
    }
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

// Lists where each indexed shingle first occurs in the searcher's letters, and returns how many do.
static size_t search(Searcher *searcher, const Overlap *overlap)
{
    const Buffer *letters = &searcher->letters;
    if (!searcher->seen)
        searcher->seen = xcalloc(overlap->capacity / 64 + 1, sizeof *searcher->seen);
    buffer_resize(&searcher->hits, 0);
    uint64_t *hashes = searcher->hashes;
    size_t *passed = searcher->passed;
    size_t places = letters->size < SHINGLE_LETTERS ? 0 : letters->size - SHINGLE_LETTERS + 1;
    for (size_t first = 0; first < places; first += BLOCK) {
        // Without a branch on the filter, its cache misses overlap.
        size_t count = 0;
        for (size_t at = first; at < places && at < first + BLOCK; at++) {
            uint64_t hash = hashes[count] = shingle_hash(letters->data + at), bits = filter_bits(hash);
            passed[count] = at;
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

static void count_holder(Shingle *shingle, uint32_t size)
{
    __atomic_fetch_add(&shingle->holders, 1, __ATOMIC_RELAXED);
    uint32_t longest = __atomic_load_n(&shingle->longest, __ATOMIC_RELAXED);
    while (longest < size &&
           !__atomic_compare_exchange_n(&shingle->longest, &longest, size, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        continue;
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
    const Corpus *corpus;
    Documents documents;
    bool *copies; // NULL to count holders
    Documents *runs;
    Progress progress;
} OverlapPass;

static int search_run(void *context, size_t index, int worker, Error *err)
{
    OverlapPass *pass = context;
    Searcher *searcher = &pass->overlap->searchers[worker];
    Documents run = pass->runs[index];
    for (const Document *document = run.items; document < run.items + run.count; document++) {
        if (read_letters(searcher, pass->overlap, pass->corpus, document, err) < 0)
            return -1;
        size_t count = search(searcher, pass->overlap);
        Hit *hits = (Hit *)searcher->hits.data;
        if (pass->copies)
            pass->copies[document - pass->documents.items] =
                is_copy(pass->overlap, hits, count, searcher->letters.size);
        for (size_t i = 0; i < count && !pass->copies; i++)
            count_holder(&pass->overlap->table[hits[i].slot], document->size);
    }
    progress_add(&pass->progress, documents_bytes(run));
    return 0;
}

static int run_pass(OverlapPass pass, Error *err)
{
    size_t count = documents_cut(&pass.runs, pass.documents, TASK_BYTES);
    pass.progress = progress_begin("looking for copies", documents_bytes(pass.documents));
    int status = parallel_for(count, count > 1 ? pass.corpus->threads : 1, search_run, &pass, err);
    progress_end(&pass.progress);
    free(pass.runs);
    return status;
}

int overlap_count(Overlap *overlap, const Corpus *corpus, Documents documents, Error *err)
{
    return run_pass((OverlapPass){.overlap = overlap, .corpus = corpus, .documents = documents}, err);
}

int overlap_find_copies(bool *copies, Overlap *overlap, const Corpus *corpus, Documents documents, Error *err)
{
    return run_pass((OverlapPass){.overlap = overlap, .corpus = corpus, .documents = documents, .copies = copies}, err);
}

void overlap_settle(Overlap *overlap)
{
    for (size_t i = 0; i < overlap->capacity; i++)
        overlap->table[i].settled = overlap->table[i].holders;
}

void overlap_uncount(Overlap *overlap)
{
    for (size_t i = 0; i < overlap->capacity; i++)
        overlap->table[i].holders = overlap->table[i].settled;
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

void overlap_release_all(Overlap *overlap)
{
    for (size_t i = 0; i < overlap->capacity; i++)
        overlap->table[i].owner = 0;
}
