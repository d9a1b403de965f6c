#include "engine/touched.h"

#include "base/memory.h"

#include <assert.h>
#include <stdlib.h>

static size_t word_count(const PlanParam *param)
{
    return ((size_t)param->rows + 63) / 64;
}

int touched_open(Touched *out, Backend *backend, const Plan *plan, Error *err)
{
    *out = (Touched){backend, plan, NULL};
    if (!backend->options.peers)
        return 0;
    out->tables = xcalloc((size_t)plan->param_count + 1, sizeof *out->tables);
    for (int id = 1; id <= plan->param_count; id++) {
        const PlanParam *param = &plan->params[id];
        if (!param->ngram || !param->first_node)
            continue;
        TouchedRows *table = &out->tables[id];
        int64_t reads = (int64_t)plan->tokens_per_step * (param->by.more_hashes + 1);
        table->capacity = plan->batch_schedule || param->rows < reads ? param->rows : reads;
        table->bits = xcalloc(word_count(param), sizeof *table->bits);
        table->rows = backend->allocate(backend, (size_t)table->capacity * sizeof(int32_t));
        table->staging = backend->allocate_staging(backend, ENGINE_QUEUE * (size_t)table->capacity * sizeof(int32_t));
        if (!table->rows || !table->staging)
            return fail(err, "%s: no memory is left to list its rows; lower DEVICE_BATCH_SIZE", param->name);
    }
    return 0;
}

void touched_close(Touched *touched)
{
    for (int id = 1; touched->tables && id <= touched->plan->param_count; id++) {
        TouchedRows *table = &touched->tables[id];
        if (table->rows)
            touched->backend->release(touched->backend, table->rows);
        if (table->staging)
            touched->backend->release_staging(touched->backend, table->staging);
        free(table->bits);
    }
    free(touched->tables);
    *touched = (Touched){0};
}

void touched_add(Touched *touched, const Inputs *inputs, const int32_t *staged)
{
    for (int id = 1; touched->tables && id <= touched->plan->param_count; id++) {
        uint64_t *bits = touched->tables[id].bits;
        const int32_t *rows = staged + inputs->lookups[id].staged;
        int64_t reads = inputs->tokens * (touched->plan->params[id].by.more_hashes + 1);
        for (int64_t t = 0; bits && t < reads; t++)
            bits[rows[t] / 64] |= (uint64_t)1 << rows[t] % 64;
    }
}

int touched_unite(Touched *touched, int slot, Error *err)
{
    Backend *backend = touched->backend;
    for (int id = 1; id <= touched->plan->param_count; id++) {
        TouchedRows *table = &touched->tables[id];
        if (!table->bits)
            continue;
        size_t words = word_count(&touched->plan->params[id]);
        if (backend->options.peers->unite(backend->options.peers, table->bits, words, err) < 0)
            return -1;
        int32_t *list = table->staging + slot * table->capacity;
        table->count = 0;
        for (size_t i = 0; i < words; i++) {
            for (; table->bits[i]; table->bits[i] &= table->bits[i] - 1) {
                assert(table->count < table->capacity);
                list[table->count++] = (int32_t)(64 * i) + __builtin_ctzll(table->bits[i]);
            }
        }
        backend->upload(backend, table->rows, list, (size_t)table->count * sizeof *list);
    }
    return 0;
}
