#include "train/evaluate.h"

#include "base/memory.h"
#include "base/progress.h"

#include <math.h>
#include <stdlib.h>

enum { IN_FLIGHT = 2 }; // the host adds up one micro-batch while the device runs the next

enum { NATS, BYTES, BYTES_EXACT, TOKENS, TOTAL_COUNT };

typedef struct {
    int32_t *tokens;
    int rows; // that count: the last micro-batch is filled up with rows that do not
} ScoredBatch;

int evaluation_rows_open(Loader **out, const Dataset *dataset, const Protocol *protocol, int rows, Error *err)
{
    const DatasetInfo *info = dataset_info(dataset);
    if (info->documents[protocol->split] == 0)
        return fail(err, "the dataset %s has no %s split to score; prepare it again with more text", info->name,
                    split_names[protocol->split]);
    LoaderOptions options = {.split = protocol->split, .seq = protocol->seq, .ahead_rows = 4 * rows};
    return loader_open(out, dataset, options, err);
}

static int add_batch(double *totals, const Instance *instance, const ScoredBatch *batch, const DatasetInfo *info,
                     Error *err)
{
    const float *losses = NULL;
    if (engine_losses(instance->engine, &losses, err) < 0)
        return -1;
    int64_t seq = instance->plan->seq;
    for (int64_t row = 0; row < batch->rows; row++) {
        const int32_t *targets = batch->tokens + row * (seq + 1) + 1;
        for (int64_t t = 0; t < seq; t++) {
            if (info->token_bytes[targets[t]] == 0)
                continue;
            totals[NATS] += losses[row * seq + t];
            totals[BYTES] += info->token_bytes[targets[t]];
            totals[BYTES_EXACT] += info->token_bytes_exact[targets[t]];
            totals[TOKENS]++;
        }
    }
    return 0;
}

int evaluate(Score *out, const Instance *instance, Loader *rows, const Dataset *dataset, const Protocol *protocol,
             Error *err)
{
    int batch_rows = engine_rows(instance->engine), status = 0;
    ReadPlace place = {0};
    int64_t rows_left = (protocol->eval_tokens + protocol->seq - 1) / protocol->seq, turn = 0, queued = 0, taken = 0;
    ScoredBatch batches[IN_FLIGHT];
    for (int i = 0; i < IN_FLIGHT; i++)
        batches[i].tokens = xcalloc((size_t)batch_rows * (size_t)(protocol->seq + 1), sizeof(int32_t));

    double totals[TOTAL_COUNT] = {0};
    Progress progress = progress_begin("scoring", rows_left * protocol->seq);
    progress.unit = "tokens";
    while (status == 0 && (rows_left > 0 || taken < queued)) {
        if (rows_left == 0 || queued - taken == IN_FLIGHT) {
            status = add_batch(totals, instance, &batches[taken++ % IN_FLIGHT], dataset_info(dataset), err);
            continue;
        }
        ScoredBatch *batch = &batches[queued % IN_FLIGHT];
        batch->rows = rows_left < batch_rows ? (int)rows_left : batch_rows;
        rows_left -= batch->rows;
        status = loader_next(rows, batch->tokens, batch->rows, &place, err);
        rows_left = place.ended ? 0 : rows_left;
        if (status == 0 && turn++ % team_size(instance->team) == team_rank(instance->team)) {
            status = engine_evaluate(instance->engine, batch->tokens, err);
            queued++;
        }
        if (team_rank(instance->team) == 0)
            progress_add(&progress, (int64_t)batch->rows * protocol->seq);
    }
    progress_end(&progress);
    for (int i = 0; i < IN_FLIGHT; i++)
        free(batches[i].tokens);
    if (status < 0 || team_sum(instance->team, totals, TOTAL_COUNT, err) < 0)
        return -1;
    if (totals[TOKENS] == 0)
        return fail(err, "the scored rows of %s hold no text; raise --eval-tokens", protocol->dataset);
    *out = (Score){.bpb = totals[NATS] / (M_LN2 * totals[BYTES]),
                   .bpb_exact = totals[NATS] / (M_LN2 * totals[BYTES_EXACT]),
                   .loss = totals[NATS] / totals[TOKENS],
                   .tokens = (int64_t)totals[TOKENS],
                   .epoch = place.epoch};
    return 0;
}
