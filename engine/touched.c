#include "engine/touched.h"

#include "base/memory.h"
#include "base/parallel.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define FOR_TABLES(id, touched)                                                                 \
    for (int id = 1; (touched)->tables && (id) <= (touched)->params->plan->param_count; (id)++) \
        if ((touched)->tables[id].rows)

int touched_open(Touched *out, Backend *backend, const Params *params, Error *err)
{
    *out = (Touched){backend, params, xcalloc((size_t)params->plan->param_count + 1, sizeof(TouchedRows))};
    bool has_peers = backend->options.peers;
    for (int id = 1; id <= params->plan->param_count; id++) {
        size_t places = (size_t)params->states[id].places;
        TouchedRows *table = &out->tables[id];
        if (!places)
            continue;
        while ((size_t)1 << table->found_bits < 2 * places)
            table->found_bits++;
        table->rows = xcalloc(places, sizeof *table->rows);
        table->found = xcalloc((size_t)1 << table->found_bits, sizeof *table->found);
        table->staging = backend->allocate_staging(backend, places * sizeof(int32_t) * ENGINE_QUEUE * (1 + has_peers));
        table->order = has_peers ? backend->allocate(backend, places * sizeof(int32_t)) : NULL;
        if (!table->staging || (has_peers && !table->order))
            return fail(err, "%s: no memory is left to list its rows; lower DEVICE_BATCH_SIZE",
                        params->plan->params[id].name);
    }
    return 0;
}

void touched_close(Touched *touched)
{
    FOR_TABLES(id, touched)
    {
        TouchedRows *table = &touched->tables[id];
        if (table->order)
            touched->backend->release(touched->backend, table->order);
        if (table->staging)
            touched->backend->release_staging(touched->backend, table->staging);
        free(table->rows);
        free(table->found);
    }
    free(touched->tables);
    *touched = (Touched){0};
}

// The row's place, which is new if it had none.
static int place_of(const Touched *touched, int id, int32_t row, Error *err)
{
    TouchedRows *table = &touched->tables[id];
    uint32_t at = (uint32_t)row * 0x9e3779b9U >> (32 - table->found_bits);
    while (table->found[at] && table->rows[table->found[at] - 1] != row + 1)
        at = (at + 1) & ((1U << table->found_bits) - 1);
    if (table->found[at])
        return table->found[at] - 1;
    if (table->count == touched->params->states[id].places)
        return fail(err, "%s: more rows were read than a step has tokens", touched->params->plan->params[id].name);
    table->rows[table->count++] = row + 1;
    table->found[at] = (int32_t)table->count;
    return table->found[at] - 1;
}

typedef struct {
    const Touched *touched;
    const Plan *phase;
    const Inputs *inputs;
    int32_t *staged;
} PlaceJob;

// In order of rows, so that each is looked for once, and the update goes through the table from front to back.
static int place_rows(void *context, size_t task, int worker, Error *err)
{
    (void)worker;
    const PlaceJob *job = context;
    int id = (int)task;
    if (!job->touched->tables[id].rows || !job->phase->params[id].first_node)
        return 0;
    int64_t tokens = job->inputs->tokens, reads = tokens * (job->phase->params[id].by.more_hashes + 1);
    int32_t *ids = job->staged + job->inputs->lookups[id].staged, *order = ids + reads, *places = order + reads;
    int64_t known = job->touched->tables[id].count;
    int row = -1, place = 0;
    for (int64_t first = 0; first < reads; first += tokens) {
        for (int64_t i = first; i < first + tokens; i++) {
            int64_t read = first + order[i];
            if (ids[read] != row && (place = place_of(job->touched, id, ids[read], err)) < 0)
                return -1;
            row = ids[read];
            places[read] = place < known ? place : ~place;
        }
    }
    return 0;
}

int touched_add(Touched *touched, const Plan *phase, const Inputs *inputs, int32_t *staged, Error *err)
{
    PlaceJob job = {touched, phase, inputs, NULL};
    job.staged = staged;
    return parallel_for((size_t)phase->param_count + 1, inputs->threads, place_rows, &job, err);
}

// Each rank in turn tells its own rows, and `order` has them as they are first heard.
static int unite_table(const Touched *touched, int id, int32_t *order, Error *err)
{
    Peers *peers = touched->backend->options.peers;
    const TouchedRows *table = &touched->tables[id];
    int64_t places = touched->params->states[id].places, own = table->count;
    int32_t *heard = xcalloc((size_t)places, sizeof *heard);
    bool *ordered = xcalloc((size_t)places, sizeof *ordered);
    int status = 0;
    for (int rank = 0; rank < peers->size && status == 0; rank++) {
        int64_t count = own;
        int32_t *rows = rank == peers->rank ? table->rows : heard;
        status = peers->broadcast(peers, &count, sizeof count, rank, err);
        if (status == 0 && (count < 0 || count > places))
            status = fail(err, "rank %d has read %lld rows of a table, which cannot be", rank, (long long)count);
        if (status == 0 && count > 0)
            status = peers->broadcast(peers, rows, (size_t)count * sizeof *rows, rank, err);
        for (int64_t i = 0; i < count && status == 0; i++) {
            int place = place_of(touched, id, rows[i] - 1, err);
            status = place < 0 ? -1 : 0;
            if (status == 0 && !ordered[place]) {
                ordered[place] = true;
                *order++ = place;
            }
        }
    }
    size_t row_bytes = (size_t)touched->params->plan->params[id].cols * sizeof(float);
    if (table->count > own) // no lookup of this rank writes these
        touched->backend->zero(touched->backend, advance(touched->params->states[id].gradient, own, row_bytes),
                               (size_t)(table->count - own) * row_bytes);
    free(heard);
    free(ordered);
    return status;
}

int touched_unite(Touched *touched, int slot, Error *err)
{
    FOR_TABLES(id, touched)
    {
        const TouchedRows *table = &touched->tables[id];
        int32_t *order = table->staging + (ENGINE_QUEUE + slot) * touched->params->states[id].places;
        if (unite_table(touched, id, order, err) < 0)
            return -1;
        if (table->count)
            touched->backend->upload(touched->backend, table->order, order, (size_t)table->count * sizeof *order);
    }
    return 0;
}

void touched_upload(Touched *touched, int slot, int after)
{
    FOR_TABLES(id, touched)
    {
        TouchedRows *table = &touched->tables[id];
        const ParamState *state = &touched->params->states[id];
        size_t bytes = (size_t)MAX(table->count, table->uploaded) * sizeof *table->rows;
        if (bytes)
            touched->backend->upload_after(touched->backend, state->row_list,
                                           memcpy(table->staging + slot * state->places, table->rows, bytes), bytes,
                                           after);
        table->uploaded = table->count;
    }
}

void touched_clear(Touched *touched)
{
    FOR_TABLES(id, touched)
    {
        TouchedRows *table = &touched->tables[id];
        memset(table->rows, 0, (size_t)table->count * sizeof *table->rows);
        memset(table->found, 0, sizeof *table->found << table->found_bits);
        table->count = 0;
    }
}

int touched_read_gradient(const Touched *touched, int id, float *values, Error *err)
{
    const PlanParam *param = &touched->params->plan->params[id];
    const TouchedRows *table = &touched->tables[id];
    size_t cols = (size_t)param->cols, row_bytes = cols * sizeof *values;
    float *placed = xcalloc((size_t)table->count + 1, row_bytes);
    if (table->count)
        touched->backend->download(touched->backend, placed, touched->params->states[id].gradient,
                                   (size_t)table->count * row_bytes);
    int status = touched->backend->wait(touched->backend, EVERYTHING, err);
    memset(values, 0, (size_t)param->rows * row_bytes);
    for (size_t place = 0; place < (size_t)table->count; place++)
        memcpy(values + (size_t)(table->rows[place] - 1) * cols, placed + place * cols, row_bytes);
    free(placed);
    return status;
}
