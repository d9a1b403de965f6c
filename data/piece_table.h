// A hash table keyed by pieces of text. BPE training counts pieces in it, and encoding remembers their tokens.
// Most pieces are under 16 bytes and lie in the entry itself, so a look-up reads one cache line and compares two words.
#pragma once

#include "base/buffer.h"
#include "data/hash.h"
#include "data/splitter.h"
#include "data/tokenizer.h"

#include <stdbool.h>

enum { SHORT_PIECE_BYTES = 15, ENTRY_TOKENS = 7, LONG_PIECE = 0xff };

// Short: the bytes, zeros, and the length in the last byte. Long: the bytes' hash in `head`; in `tail`, LONG_PIECE in
// the last byte and, once stored, the piece's place in long_pieces. An empty entry's tail is 0.
typedef struct {
    uint64_t head, tail;
} PieceKey;

typedef struct {
    Token tokens[ENTRY_TOKENS]; // if they are more, the first two hold a place in the encoder's own store
    uint16_t count;
} PieceTokens;

typedef struct {
    PieceKey key;
    union { // zero in a new entry
        int64_t count;
        PieceTokens encoded;
    };
} PieceEntry;

// Aligned, so that the tables of two threads share no cache line.
typedef struct __attribute__((aligned(64))) {
    PieceEntry *entries;
    size_t mask, used;
    Buffer long_pieces; // each is its length as a uint32_t, then its bytes
} PieceTable;

PieceTable piece_table_new(void);
void piece_table_free(PieceTable *table);
// Makes room for this many pieces in all.
void piece_table_reserve(PieceTable *table, size_t pieces);
// Finds the piece's entry, or adds one. Any entry may move.
PieceEntry *piece_table_probe(PieceTable *table, PieceKey key, const char *piece, size_t size);
// The bytes of a used entry.
const char *piece_table_text(const PieceTable *table, const PieceEntry *entry, size_t *size);

// `readable` is how many bytes may be read at `piece`, at least `size`.
static inline PieceKey piece_key(const char *piece, size_t size, size_t readable)
{
    static const unsigned char ones_then_zeros[32] = {255, 255, 255, 255, 255, 255, 255, 255,
                                                      255, 255, 255, 255, 255, 255, 255, 255};
    if (size > SHORT_PIECE_BYTES)
        return (PieceKey){hash_bytes(piece, size), (uint64_t)LONG_PIECE << 56};
    uint64_t words[2] = {0}, masks[2];
    if (readable >= sizeof words)
        memcpy(words, piece, sizeof words);
    else
        memcpy(words, piece, size);
    memcpy(masks, ones_then_zeros + 16 - size, sizeof masks);
    return (PieceKey){words[0] & masks[0], (words[1] & masks[1]) | (uint64_t)size << 56};
}

static inline size_t piece_hash(PieceKey key)
{
    return hash_words(key.head, key.tail);
}

// The pieces of a text, a batch at a time, so that their entries are fetched from memory together.
typedef struct {
    size_t count, cuts[SPLITTER_BATCH + 1], hashes[SPLITTER_BATCH];
    PieceKey keys[SPLITTER_BATCH];
} PieceBatch;

static inline void piece_batch_start(PieceBatch *batch)
{
    batch->count = batch->cuts[0] = 0;
}

// False at the end of the text.
static inline bool piece_batch_next(PieceBatch *batch, const PieceTable *table, const char *text, size_t size)
{
    size_t count = splitter_cut(batch->cuts, text, size, batch->cuts[batch->count]);
    for (size_t i = 0; i < count; i++) {
        PieceKey key = piece_key(text + batch->cuts[i], batch->cuts[i + 1] - batch->cuts[i], size - batch->cuts[i]);
        batch->keys[i] = key;
        batch->hashes[i] = piece_hash(key);
        __builtin_prefetch(&table->entries[batch->hashes[i] & table->mask]);
    }
    batch->count = count;
    return count > 0;
}

// piece_table_probe for piece i of the batch, with the commonest case inline.
static inline PieceEntry *piece_batch_entry(const PieceBatch *batch, size_t i, PieceTable *table, const char *text)
{
    PieceEntry *entry = &table->entries[batch->hashes[i] & table->mask];
    if (entry->key.head == batch->keys[i].head && entry->key.tail == batch->keys[i].tail)
        return entry;
    return piece_table_probe(table, batch->keys[i], text + batch->cuts[i], batch->cuts[i + 1] - batch->cuts[i]);
}
