#include "engine/inputs.h"

#include "base/memory.h"
#include "base/random.h"
#include "engine/params.h"

#include <stdlib.h>
#include <string.h>

// Lookup 0 is the tokens' own.
static Lookup lookup_number(int32_t *targets, int64_t tokens, int number)
{
    int32_t *ids = advance(targets, (1 + 2 * number) * tokens, sizeof(int32_t));
    return (Lookup){ids, advance(ids, tokens, sizeof(int32_t))};
}

void inputs_lay_out(Inputs *inputs, const Plan *plan, int rows, Carver *carver)
{
    inputs_free(inputs);
    inputs->tokens = (int64_t)rows * plan->seq;
    size_t arrays = 3;
    for (int id = 1; id <= plan->param_count; id++)
        arrays += plan->params[id].ngram ? 2 : 0;
    inputs->upload_bytes = (arrays + plan->reads_documents) * (size_t)inputs->tokens * sizeof(int32_t);
    inputs->targets = carve(carver, 1, inputs->upload_bytes);
    if (plan->reads_documents)
        inputs->document_starts = advance(inputs->targets, (int64_t)arrays * inputs->tokens, sizeof(int32_t));
    inputs->lookups = xcalloc((size_t)plan->param_count + 1, sizeof(Lookup));
    for (int id = 1, tables = 0; id <= plan->param_count; id++)
        inputs->lookups[id] = lookup_number(inputs->targets, inputs->tokens, plan->params[id].ngram ? ++tables : 0);
    inputs->losses = carve(carver, (size_t)inputs->tokens, sizeof(float));
}

// A radix sort of ids below `rows`, which for a usual vocabulary is a single pass.
static void sort_positions(Lookup lookup, int64_t count, int rows)
{
    enum { BITS = 13, DIGITS = 1 << BITS };
    int32_t *earlier = NULL; // the order by the lower digits
    for (int shift = 0; shift == 0 || (rows - 1) >> shift; shift += BITS) {
        int32_t next[DIGITS + 1] = {0};
        for (int64_t i = 0; i < count; i++)
            next[(lookup.ids[i] >> shift) % DIGITS + 1]++;
        for (int digit = 1; digit < DIGITS; digit++)
            next[digit] += next[digit - 1];
        if (shift)
            earlier = memcpy(xrealloc(earlier, (size_t)count, sizeof *earlier), lookup.order,
                             (size_t)count * sizeof *earlier);
        for (int64_t i = 0; i < count; i++) {
            int32_t position = earlier ? earlier[i] : (int32_t)i;
            lookup.order[next[(lookup.ids[position] >> shift) % DIGITS]++] = position;
        }
    }
    free(earlier);
}

// Saved tables depend on this hash, so it can never change.
static void hash_ngrams(int32_t *ids, const int32_t *tokens, int64_t count, int seq, const PlanParam *table, int bos)
{
    uint64_t key = params_key(table, 0);
    for (int64_t row = 0; row < count; row += seq) {
        int known = 0; // tokens of this document in the row, up to the order
        for (int64_t t = row; t < row + seq; t++) {
            known = tokens[t] == bos ? 1 : known + (known < table->ngram);
            uint64_t hash = key;
            for (int back = 0; back < known; back++)
                hash = hash * 0x100000001b3ULL + (uint64_t)tokens[t - back];
            ids[t] = (int32_t)((random_next(&(Random){hash}) >> 32) * (uint64_t)table->rows >> 32);
        }
    }
}

int inputs_stage(const Inputs *inputs, const Plan *plan, int32_t *staging, const int32_t *tokens, int bos, Error *err)
{
    int64_t count = inputs->tokens, seq = plan->seq;
    Lookup own = lookup_number(staging, count, 0);
    for (int64_t i = 0; i < count + count / seq; i++)
        if (tokens[i] < 0 || tokens[i] >= plan->vocab)
            return fail(err, "token %d is outside the model's vocabulary of %d", tokens[i], plan->vocab);
    for (int64_t row = 0; row < count / seq; row++) {
        for (int64_t t = 0; t < seq; t++) {
            own.ids[row * seq + t] = tokens[row * (seq + 1) + t];
            staging[row * seq + t] = tokens[row * (seq + 1) + t + 1];
        }
    }
    sort_positions(own, count, plan->vocab);
    int32_t *starts = staging + inputs->upload_bytes / sizeof *staging - count;
    for (int64_t t = 0; plan->reads_documents && t < count; t++)
        starts[t] = t % seq == 0 || own.ids[t] == bos ? (int32_t)(t % seq) : starts[t - 1];
    for (int id = 1, tables = 0; id <= plan->param_count; id++) {
        if (!plan->params[id].ngram)
            continue;
        Lookup hashed = lookup_number(staging, count, ++tables);
        hash_ngrams(hashed.ids, own.ids, count, plan->seq, &plan->params[id], bos);
        sort_positions(hashed, count, plan->params[id].rows);
    }
    return 0;
}

void inputs_free(Inputs *inputs)
{
    free(inputs->lookups);
    *inputs = (Inputs){0};
}
