#include "prepare/shard_writer.h"

#include "base/memory.h"
#include "base/random.h"
#include "data/encoder.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { TASK_BYTES = 256 << 10, TASKS_PER_THREAD = 8 };

// The output of one task. Its documents' starts count from its own first token.
typedef struct {
    Buffer tokens, documents;
} Encoded;

struct ShardWriter {
    const char *dir;
    const Tokenizer *tokenizer;
    size_t split_long;
    int threads;
    Encoder *encoders[MAX_THREADS];
    char *draft_path;
    // Of the shard under way:
    int fd;
    Sha256 hash;
    ManifestShard totals;
    Buffer documents;
};

// One round encodes some runs of documents while its first task writes those of the round before.
typedef struct {
    ShardWriter *writer;
    const Corpus *corpus;
    Progress *progress;
    const Documents *runs;
    Encoded *encoding, *writing;
    size_t writing_count;
} Round;

ShardWriter *shard_writer_new(const char *dir, const Tokenizer *tokenizer, int split_long, int threads)
{
    ShardWriter *writer = xmalloc(sizeof *writer);
    *writer = (ShardWriter){.dir = dir,
                            .tokenizer = tokenizer,
                            .split_long = (size_t)split_long,
                            .threads = threads,
                            .draft_path = xformat("%s/shard.tmp", dir),
                            .fd = -1};
    for (int i = 0; i < threads; i++)
        writer->encoders[i] = encoder_new(tokenizer, threads);
    return writer;
}

void shard_writer_free(ShardWriter *writer)
{
    if (!writer)
        return;
    if (writer->fd >= 0) {
        close(writer->fd);
        unlink(writer->draft_path);
    }
    if (writer->hash.context)
        sha256_end(&writer->hash);
    for (int i = 0; i < writer->threads; i++)
        encoder_free(writer->encoders[i]);
    buffer_free(&writer->documents);
    free(writer->draft_path);
    free(writer);
}

static int write_bytes(ShardWriter *writer, const void *bytes, size_t size, Error *err)
{
    if (fd_write_all(writer->fd, bytes, size) < 0)
        return fail_errno(err, "cannot write %s", writer->draft_path);
    sha256_add(&writer->hash, bytes, size);
    writer->totals.size += (int64_t)size;
    return 0;
}

static int begin_shard(ShardWriter *writer, Error *err)
{
    writer->fd = open(writer->draft_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (writer->fd < 0)
        return fail_errno(err, "cannot write %s", writer->draft_path);
    writer->hash = sha256_begin();
    writer->totals = (ManifestShard){0};
    buffer_resize(&writer->documents, 0);
    ShardHeader header = {.version = SHARD_VERSION, .vocab = (uint32_t)tokenizer_vocab(writer->tokenizer)};
    memcpy(header.magic, SHARD_MAGIC, sizeof header.magic);
    return write_bytes(writer, &header, sizeof header, err);
}

static void append_parts(Encoded *out, const ShardWriter *writer, const Token *tokens, size_t count, bool starts_group)
{
    Token bos = (Token)tokenizer_bos(writer->tokenizer);
    do {
        size_t part = writer->split_long && count > writer->split_long ? writer->split_long : count;
        ShardDocument document = {out->tokens.size / sizeof(Token), (uint32_t)part + 1, starts_group};
        buffer_append(&out->documents, &document, sizeof document);
        buffer_append(&out->tokens, &bos, sizeof bos);
        buffer_append(&out->tokens, tokens, part * sizeof *tokens);
        tokens += part;
        count -= part;
        starts_group = false;
    } while (count > 0);
}

static int encode_run(const Round *round, size_t index, int worker, Error *err)
{
    Documents run = round->runs[index];
    Encoded out = round->encoding[index]; // a copy, as neighbours in the array share cache lines
    buffer_resize(&out.tokens, 0);
    buffer_resize(&out.documents, 0);
    Buffer scratch = {0}, room = {0};
    int status = 0;
    for (size_t i = 0; i < run.count; i++) {
        const Document *document = &run.items[i];
        const char *text = NULL;
        if ((status = corpus_text(&text, round->corpus, document, &scratch, err)) < 0)
            break;
        Token *tokens = (Token *)buffer_reserve(&room, (document->size + ENCODER_SLACK) * sizeof(Token));
        size_t count = encoder_encode(tokens, round->writer->encoders[worker], text, document->size);
        append_parts(&out, round->writer, tokens, count, document->starts_group);
    }
    round->encoding[index] = out;
    buffer_free(&scratch);
    buffer_free(&room);
    progress_add(round->progress, documents_bytes(run));
    return status;
}

static int write_encoded(ShardWriter *writer, const Encoded *encoded, Error *err)
{
    ShardDocument *documents = (ShardDocument *)encoded->documents.data;
    size_t count = encoded->documents.size / sizeof *documents;
    for (size_t i = 0; i < count; i++)
        documents[i].start += (uint64_t)writer->totals.tokens;
    buffer_append(&writer->documents, documents, encoded->documents.size);
    writer->totals.documents += (int64_t)count;
    writer->totals.tokens += (int64_t)(encoded->tokens.size / sizeof(Token));
    return write_bytes(writer, encoded->tokens.data, encoded->tokens.size, err);
}

static int round_task(void *context, size_t index, int worker, Error *err)
{
    const Round *round = context;
    if (index > 0)
        return encode_run(round, index - 1, worker, err);
    for (size_t i = 0; i < round->writing_count; i++)
        if (write_encoded(round->writer, &round->writing[i], err) < 0)
            return -1;
    // Only a hint: the disk starts now, and the sync at the end finds less to wait for.
    sync_file_range(round->writer->fd, 0, round->writer->totals.size & ~0xfffffL, SYNC_FILE_RANGE_WRITE);
    return 0;
}

int shard_writer_add(ShardWriter *writer, const Corpus *corpus, Documents documents, Progress *progress, Error *err)
{
    if (writer->fd < 0 && begin_shard(writer, err) < 0)
        return -1;
    writer->totals.text_bytes += documents_bytes(documents);
    Documents *runs = NULL;
    size_t left = documents_cut(&runs, documents, TASK_BYTES), most = TASKS_PER_THREAD * (size_t)writer->threads;
    Encoded *outputs = xcalloc(2 * most, sizeof *outputs);
    Round round = {writer, corpus, progress, runs, outputs, outputs + most, 0};
    int status = 0;
    while (status == 0 && (left || round.writing_count)) {
        size_t count = left < most ? left : most;
        status = parallel_for(1 + count, writer->threads, round_task, &round, err);
        round = (Round){writer, corpus, progress, round.runs + count, round.writing, round.encoding, count};
        left -= count;
    }
    for (size_t i = 0; i < 2 * most; i++) {
        buffer_free(&outputs[i].tokens);
        buffer_free(&outputs[i].documents);
    }
    free(outputs);
    free(runs);
    return status;
}

static int write_ending(ShardWriter *writer, Error *err)
{
    static const char zeros[8];
    ShardFooter footer = {(uint64_t)writer->totals.tokens, (uint64_t)writer->totals.documents};
    if (write_bytes(writer, zeros, (size_t)-writer->totals.size % 8, err) < 0 ||
        write_bytes(writer, writer->documents.data, writer->documents.size, err) < 0 ||
        write_bytes(writer, &footer, sizeof footer, err) < 0)
        return -1;
    return fsync(writer->fd) < 0 ? fail_errno(err, "cannot write %s", writer->draft_path) : 0;
}

int shard_writer_finish(ShardWriter *writer, ManifestShard *out, Split split, bool shuffle, Error *err)
{
    if (shuffle)
        random_shuffle(&(Random){1}, writer->documents.data, (size_t)writer->totals.documents, sizeof(ShardDocument));
    if (write_ending(writer, err) < 0)
        return -1;
    *out = writer->totals;
    out->split = split;
    out->sha256 = sha256_end(&writer->hash);
    char *path = manifest_shard_path(out, writer->dir);
    int status = rename(writer->draft_path, path) < 0 ? fail_errno(err, "cannot write %s", path) : 0;
    free(path);
    if (status == 0) {
        close(writer->fd);
        writer->fd = -1;
    }
    return status;
}
