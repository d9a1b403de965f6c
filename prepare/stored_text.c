#include "prepare/stored_text.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

static int by_start(const void *left, const void *right)
{
    const ShardDocument *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

// A document's parts lie together among the tokens. All but the last are full, and none but the first starts a group.
static int read_shard(Sink *sink, const Shard *shard, const Tokenizer *tokenizer, int split_long, Error *err)
{
    size_t count = shard->document_count;
    ShardDocument *parts = xcalloc(count, sizeof *parts);
    memcpy(parts, shard->documents, count * sizeof *parts);
    qsort(parts, count, sizeof *parts, by_start);
    Buffer text = {0};
    int status = 0;
    for (size_t i = 0; i < count && status == 0; i++) {
        for (size_t at = 0; at < parts[i].length; at++)
            tokenizer_decode(&text, tokenizer, &(int32_t){shard->tokens[parts[i].start + at]}, 1);
        if (i + 1 < count && parts[i].length == (uint32_t)split_long + 1 && !parts[i + 1].starts_group)
            continue;
        status = sink_add(sink, buffer_text(&text), text.size, err);
        buffer_resize(&text, 0);
    }
    buffer_free(&text);
    free(parts);
    return status;
}

int stored_text_read(Corpus *corpus, const ManifestShard *shard, const Manifest *manifest, const Tokenizer *tokenizer,
                     const char *dir, Error *err)
{
    Sink sink = {.corpus = corpus};
    Shard parsed;
    Mapping mapping = {0};
    int status = manifest_open_shard(&parsed, &mapping, shard, dir, tokenizer_vocab(tokenizer), err);
    if (status == 0)
        status = read_shard(&sink, &parsed, tokenizer, manifest->recipe.split_long, err);
    file_unmap(&mapping);
    corpus_take(corpus, &sink);
    return status;
}

int stored_text_guard(Guard *out, Corpus *scratch, const Manifest *manifest, const Tokenizer *tokenizer,
                      const char *dir, Error *err)
{
    int status = 0;
    corpus_clear(scratch);
    for (Split split = SPLIT_VAL; split <= SPLIT_HELDOUT; split++)
        for (size_t i = 0; i < manifest->shard_count && status == 0; i++)
            if (manifest->shards[i].split == split)
                status = stored_text_read(scratch, &manifest->shards[i], manifest, tokenizer, dir, err);
    if (status == 0)
        status = guard_open(out, scratch, scratch->documents, err);
    corpus_clear(scratch);
    return status;
}
