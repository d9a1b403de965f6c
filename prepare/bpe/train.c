// Merges the commonest pair again and again; ties go to the smaller left id, then the smaller right id.
//
// A pair comes to be in one round only, that which makes its newer token, and from then on its count can only fall. So
// each round appends its pairs, in order, with the lists of words that hold them, and the heap may hold stale counts.
#include "prepare/bpe/bpe.h"

#include "base/memory.h"
#include "data/heap.h"

#include <assert.h>
#include <stdlib.h>

// A distinct piece. Words lie end to end, and are named by their place in units of WORD_UNIT bytes.
typedef struct {
    int64_t count;
    uint32_t length;
    Token tokens[];
} BpeWord;

enum { WORD_UNIT = 8, PREFETCH_AHEAD = 12 };

// Within a round that makes token n, the key of (x, n) is x, and that of (n, y) is RIGHT + y.
// The first round's pairs are of bytes, and the key of (x, y) is 256 x + y.
enum { RIGHT = MAX_VOCAB, KEYS = 2 * MAX_VOCAB };

typedef struct {
    int64_t count;
    size_t first_word; // in `lists`
    uint32_t word_count, key;
} Pair;

// What the round under way has seen of one key.
typedef struct {
    int64_t count;
    uint32_t word_count, last_word;
    size_t next_in_list;
} PairTally;

typedef struct {
    uint32_t key, word;
} Sighting;

typedef struct {
    char *words;
    Pair *pairs;
    size_t pair_count;
    size_t round_start[MAX_VOCAB + 1]; // by token made; the first round is 255's
    Buffer lists;                      // of uint32_t
    Heap heap;
    PairTally tallies[KEYS];
    uint64_t seen[KEYS / 64];
    Sighting *sightings;
    size_t sighting_count;
} BpeTrainer;

static BpeWord *word_at(const BpeTrainer *trainer, uint32_t place)
{
    return (BpeWord *)(trainer->words + (size_t)place * WORD_UNIT);
}

static size_t word_units(size_t length)
{
    return (offsetof(BpeWord, tokens) + length * sizeof(Token) + WORD_UNIT - 1) / WORD_UNIT;
}

static void see(BpeTrainer *trainer, uint32_t key, uint32_t word, int64_t count)
{
    PairTally *tally = &trainer->tallies[key];
    tally->count += count;
    if (tally->word_count && tally->last_word == word)
        return;
    tally->word_count++;
    tally->last_word = word;
    trainer->seen[key / 64] |= 1ULL << key % 64;
    trainer->sightings[trainer->sighting_count++] = (Sighting){key, word};
}

static Merge pair_of_key(uint32_t key, int made)
{
    if (made < 256)
        return (Merge){(Token)(key >> 8), key & 0xff};
    return key < RIGHT ? (Merge){(Token)key, (Token)made} : (Merge){(Token)made, (Token)(key - RIGHT)};
}

static Pair *find_pair(const BpeTrainer *trainer, Token left, Token right)
{
    int made = left > right ? left : right;
    uint32_t key = made < 256 ? 256U * left + right : left < right ? left : RIGHT + (uint32_t)right;
    size_t round = made < 256 ? 255 : (size_t)made;
    Pair *pair = trainer->pairs + trainer->round_start[round];
    for (size_t range = trainer->round_start[round + 1] - trainer->round_start[round]; range > 1; range -= range / 2)
        pair += pair[range / 2].key <= key ? range / 2 : 0;
    assert(pair->key == key);
    return pair;
}

// Each new pair took the place of an old one: (x, n) of (x, a), (n, y) of (b, y), and (n, n) of (b, a).
static void take_from_old_pair(const BpeTrainer *trainer, Merge pair, int64_t count, Merge merge, int made)
{
    Token left = pair.left == made ? merge.right : pair.left, right = pair.right == made ? merge.left : pair.right;
    find_pair(trainer, left, right)->count -= count;
}

static void end_round(BpeTrainer *trainer, Merge merge, int made)
{
    size_t listed = trainer->lists.size / sizeof(uint32_t), added_bytes = trainer->sighting_count * sizeof(uint32_t);
    for (uint32_t block = 0; block < KEYS / 64; block++) {
        for (uint64_t bits = trainer->seen[block]; bits; bits &= bits - 1) {
            uint32_t key = 64 * block + (uint32_t)__builtin_ctzll(bits);
            PairTally *tally = &trainer->tallies[key];
            Merge pair = pair_of_key(key, made);
            if (made >= 256)
                take_from_old_pair(trainer, pair, tally->count, merge, made);
            heap_push(&trainer->heap, (HeapItem){.key = -tally->count,
                                                 .tie = (uint32_t)pair.left << 16 | pair.right,
                                                 .value = (uint32_t)trainer->pair_count});
            trainer->pairs = array_grow(trainer->pairs, trainer->pair_count, sizeof(Pair));
            trainer->pairs[trainer->pair_count++] = (Pair){tally->count, listed, tally->word_count, key};
            size_t first = listed;
            listed += tally->word_count;
            *tally = (PairTally){.next_in_list = first};
        }
        trainer->seen[block] = 0;
    }
    trainer->round_start[made + 1] = trainer->pair_count;
    buffer_reserve(&trainer->lists, added_bytes);
    buffer_resize(&trainer->lists, trainer->lists.size + added_bytes);
    uint32_t *lists = (uint32_t *)trainer->lists.data;
    for (size_t i = 0; i < trainer->sighting_count; i++)
        lists[trainer->tallies[trainer->sightings[i].key].next_in_list++] = trainer->sightings[i].word;
    trainer->sighting_count = 0;
}

static void load_words(BpeTrainer *trainer, const PieceTable *pieces)
{
    size_t units = 0, bytes = 0, size = 0;
    for (size_t i = 0; i <= pieces->mask; i++) {
        piece_table_text(pieces, &pieces->entries[i], &size);
        units += size > 1 ? word_units(size) : 0;
        bytes += size;
    }
    assert(units <= UINT32_MAX); // BPE_CHARACTERS cannot make more
    trainer->words = xcalloc_aligned(units, WORD_UNIT);
    trainer->sightings = xrealloc(NULL, bytes, sizeof(Sighting)); // no round sees more pairs than there are bytes
    uint32_t place = 0;
    for (size_t i = 0; i <= pieces->mask; i++) {
        const unsigned char *text = (const unsigned char *)piece_table_text(pieces, &pieces->entries[i], &size);
        if (size <= 1)
            continue;
        BpeWord *word = word_at(trainer, place);
        word->count = pieces->entries[i].count;
        word->length = (uint32_t)size;
        for (size_t at = 0; at < size; at++)
            word->tokens[at] = text[at];
        for (size_t at = 1; at < size; at++)
            see(trainer, 256U * text[at - 1] + text[at], place, word->count);
        place += (uint32_t)word_units(size);
    }
}

static bool starts_pair(const BpeWord *word, size_t at, Merge merge)
{
    return at + 1 < word->length && word->tokens[at] == merge.left && word->tokens[at + 1] == merge.right;
}

static void merge_in_word(BpeTrainer *trainer, uint32_t place, Merge merge, Token made)
{
    BpeWord *word = word_at(trainer, place);
    uint32_t kept = 0;
    for (size_t at = 0; at < word->length;) {
        if (!starts_pair(word, at, merge)) {
            word->tokens[kept++] = word->tokens[at++];
            continue;
        }
        at += 2;
        if (kept) {
            Token before = word->tokens[kept - 1];
            see(trainer, before == made ? RIGHT + (uint32_t)made : before, place, word->count);
        }
        if (at < word->length && !starts_pair(word, at, merge))
            see(trainer, RIGHT + (uint32_t)word->tokens[at], place, word->count);
        word->tokens[kept++] = made;
    }
    word->length = kept;
}

// False once no pair is left.
static bool pop_commonest(HeapItem *out, BpeTrainer *trainer)
{
    while (trainer->heap.count) {
        *out = heap_pop(&trainer->heap);
        int64_t count = trainer->pairs[out->value].count;
        if (count == -out->key)
            return true;
        if (count > 0)
            heap_push(&trainer->heap, (HeapItem){-count, out->tie, out->value});
    }
    return false;
}

int bpe_train(Merge *out, int wanted, PieceTable *pieces)
{
    BpeTrainer *trainer = xcalloc(1, sizeof *trainer);
    load_words(trainer, pieces);
    piece_table_free(pieces);
    end_round(trainer, (Merge){0, 0}, 255);
    int count = 0;
    for (HeapItem best; count < wanted && pop_commonest(&best, trainer); count++) {
        Merge merge = out[count] = (Merge){(Token)(best.tie >> 16), (Token)best.tie};
        Pair pair = trainer->pairs[best.value];
        const uint32_t *words = (const uint32_t *)trainer->lists.data + pair.first_word;
        for (size_t i = 0; i < pair.word_count; i++) {
            if (i + PREFETCH_AHEAD < pair.word_count)
                __builtin_prefetch(word_at(trainer, words[i + PREFETCH_AHEAD]));
            merge_in_word(trainer, words[i], merge, (Token)(256 + count));
        }
        end_round(trainer, merge, 256 + count);
    }
    free(trainer->words);
    free(trainer->pairs);
    buffer_free(&trainer->lists);
    free(trainer->heap.items);
    free(trainer->sightings);
    free(trainer);
    return count;
}
