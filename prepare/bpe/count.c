#include "prepare/bpe/bpe.h"

static void count_pieces(void *context, const Document *document, const char *text, int worker)
{
    PieceTable *table = &((PieceCounts *)context)->tables[worker];
    if (!table->entries)
        *table = piece_table_new();
    uint16_t characters = 0;
    size_t size = sample_size(text, document->size, &characters);
    PieceBatch batch;
    for (piece_batch_start(&batch); piece_batch_next(&batch, table, text, size);)
        for (size_t i = 0; i < batch.count; i++)
            piece_batch_entry(&batch, i, table, text)->count++;
}

int piece_counts_add(PieceCounts *counts, const Corpus *corpus, Documents documents, Error *err)
{
    size_t taken = 0;
    while (taken < documents.count && counts->characters + counts->fewer < BPE_CHARACTERS)
        counts->characters += documents.items[taken++].sample_characters;
    documents.count = taken;
    return corpus_visit(corpus, documents, "training the tokenizer", count_pieces, counts, err);
}

typedef struct {
    PieceTable *tables;
    size_t stride;
} Folding;

static int fold_pair(void *context, size_t index, int worker, Error *err)
{
    (void)worker, (void)err;
    const Folding *job = context;
    PieceTable *into = &job->tables[2 * index * job->stride], *from = into + job->stride;
    if (!into->entries || into->mask < from->mask) {
        PieceTable larger = *from;
        *from = *into;
        *into = larger;
    }
    // Entries arrive in the order of their hashes. Without room for all from the start, they would pile up in one end.
    if (from->entries)
        piece_table_reserve(into, into->used + from->used);
    for (size_t i = 0; from->entries && i <= from->mask; i++) {
        if (!from->entries[i].key.tail)
            continue;
        size_t size = 0;
        const char *piece = piece_table_text(from, &from->entries[i], &size);
        piece_table_probe(into, piece_key(piece, size, size), piece, size)->count += from->entries[i].count;
    }
    piece_table_free(from);
    return 0;
}

PieceTable piece_counts_take(PieceCounts *counts)
{
    Error never;
    for (size_t stride = 1, threads = (size_t)counts->threads; stride < threads; stride *= 2)
        parallel_for((threads + stride - 1) / (2 * stride), counts->threads, fold_pair,
                     &(Folding){counts->tables, stride}, &never);
    PieceTable all = counts->tables[0].entries ? counts->tables[0] : piece_table_new();
    counts->tables[0] = (PieceTable){0};
    return all;
}

void piece_counts_free(PieceCounts *counts)
{
    for (int i = 0; i < counts->threads; i++)
        piece_table_free(&counts->tables[i]);
}
