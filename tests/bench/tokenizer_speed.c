// Usage: bench_tokenizer_speed CORPUS THREADS
// Times BPE training and encoding on documents that are in memory, as against_tokenizers.py times the peers, and the
// packer on documents of several lengths. Prints one JSON object.
#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"
#include "data/encoder.h"
#include "data/packer.h"
#include "prepare/bpe/bpe.h"
#include "prepare/prepare.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

typedef struct {
    double wall, cpu;
} Times;

static Times times_now(void)
{
    return (Times){clock_now(), (double)clock() / CLOCKS_PER_SEC};
}

static void record(cJSON *result, const char *name, Times start)
{
    Times end = times_now();
    cJSON *times = cJSON_AddObjectToObject(result, name);
    cJSON_AddNumberToObject(times, "wall", end.wall - start.wall);
    cJSON_AddNumberToObject(times, "cpu", end.cpu - start.cpu);
}

static int train(Tokenizer **out, const Corpus *corpus, cJSON *result, Error *err)
{
    static Merge merges[DEFAULT_VOCAB - MIN_VOCAB];
    Times start = times_now();
    PieceCounts counts = {.threads = corpus->threads};
    if (piece_counts_add(&counts, corpus, corpus->documents, err) < 0)
        return -1;
    PieceTable pieces = piece_counts_take(&counts);
    int status = tokenizer_new(out, merges, bpe_train(merges, COUNT_OF(merges), &pieces), err);
    record(result, "train", start);
    return status;
}

typedef struct {
    const Corpus *corpus;
    Documents *runs;
    Encoder *encoders[MAX_THREADS];
    atomic_size_t tokens;
} Encoding;

static int encode_run(void *context, size_t index, int worker, Error *err)
{
    Encoding *job = context;
    Buffer scratch = {0}, room = {0};
    int status = 0;
    for (size_t i = 0; i < job->runs[index].count && status == 0; i++) {
        const Document *document = &job->runs[index].items[i];
        const char *text = NULL;
        Token *tokens = (Token *)buffer_reserve(&room, (document->size + ENCODER_SLACK) * sizeof(Token));
        if ((status = corpus_text(&text, job->corpus, document, &scratch, err)) == 0)
            job->tokens += encoder_encode(tokens, job->encoders[worker], text, document->size);
    }
    buffer_free(&scratch);
    buffer_free(&room);
    return status;
}

static int encode(const Tokenizer *tokenizer, const Corpus *corpus, cJSON *result, Error *err)
{
    Times start = times_now();
    Encoding job = {.corpus = corpus};
    for (int i = 0; i < corpus->threads; i++)
        job.encoders[i] = encoder_new(tokenizer, corpus->threads);
    int status =
        parallel_for(documents_cut(&job.runs, corpus->documents, 1 << 18), corpus->threads, encode_run, &job, err);
    record(result, "encode", start);
    cJSON_AddNumberToObject(result, "tokens", (double)job.tokens);
    for (int i = 0; i < corpus->threads; i++)
        encoder_free(job.encoders[i]);
    free(job.runs);
    return status;
}

static int only_shard(Shard *out, void *context, size_t index, Error *err)
{
    (void)index, (void)err;
    *out = *(const Shard *)context;
    return 0;
}

// Tokens a second, for documents of random lengths with this mean, scattered over 64 MB.
static double packing_rate(uint32_t mean_length, Error *err)
{
    enum { TOKENS = 32 << 20, DOCUMENTS = 1 << 20, ROW_TOKENS = 2049, ROWS = 5000 };
    Token *tokens = xcalloc_aligned(TOKENS + 2 * mean_length, sizeof *tokens);
    ShardDocument *documents = xcalloc(DOCUMENTS, sizeof *documents);
    Random random = {1};
    for (size_t i = 0; i < DOCUMENTS; i++)
        documents[i] =
            (ShardDocument){random_below(&random, TOKENS), 1 + (uint32_t)random_below(&random, 2 * mean_length - 1), 0};
    Packer packer = {.source = {1, only_shard, &(Shard){tokens, documents, TOKENS, DOCUMENTS}}};
    int32_t row[ROW_TOKENS];
    Times start = times_now();
    for (int i = 0; i < ROWS; i++)
        packer_next_row(&packer, row, ROW_TOKENS, err);
    double seconds = times_now().cpu - start.cpu;
    free(tokens);
    free(documents);
    return (double)ROWS * ROW_TOKENS / seconds;
}

int main(int argc, char **argv)
{
    int64_t threads = 0;
    if (argc != 3 || !text_to_int(&threads, argv[2]) || threads < 1 || threads > MAX_THREADS) {
        fputs("usage: bench_tokenizer_speed CORPUS THREADS\n", stderr);
        return 2;
    }
    Error err;
    InputFiles files = {0};
    Corpus corpus = {.dir = ".", .threads = (int)threads};
    Tokenizer *tokenizer = NULL;
    cJSON *result = cJSON_CreateObject();
    bool failed = input_files_add(&files, argv[1], (Patterns){0}, &err) < 0 ||
                  input_files_read(&corpus, files, &(ReadOptions){0}, &err) < 0 ||
                  train(&tokenizer, &corpus, result, &err) < 0 || encode(tokenizer, &corpus, result, &err) < 0;
    cJSON *rates = cJSON_AddObjectToObject(result, "packed_tokens_per_second");
    cJSON_AddNumberToObject(rates, "5", packing_rate(5, &err));
    cJSON_AddNumberToObject(rates, "100", packing_rate(100, &err));
    cJSON_AddNumberToObject(rates, "700", packing_rate(700, &err));
    if (failed)
        fprintf(stderr, "%s\n", err.message);
    else
        json_print(result);
    cJSON_Delete(result);
    tokenizer_free(tokenizer);
    corpus_clear(&corpus);
    input_files_free(&files);
    return failed;
}
