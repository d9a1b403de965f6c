#include "engine/exchange.h"

#include "base/memory.h"

#include <assert.h>
#include <stdlib.h>

// The last bucket overlaps with nothing, so buckets should be small; each call costs tens of microseconds.
enum { BUCKETS = 8 };

int exchange_ranks(const Backend *backend)
{
    return backend->options.peers ? backend->options.peers->size : 1;
}

Share exchange_share(const Backend *backend, int count, int rank)
{
    int ranks = exchange_ranks(backend), first = count * rank / ranks;
    return (Share){first, count * (rank + 1) / ranks - first};
}

Reduction reduction_begin(Backend *backend, const Params *params, const Touched *touched)
{
    size_t dense_floats = 0;
    for (ParamRun run = {0}; params_next_run(params, &run);)
        dense_floats += (size_t)run.count;
    int end = params->plan->param_count + 1;
    return (Reduction){backend, params, touched, dense_floats / BUCKETS, end, end};
}

// Where a gradient starts among all of them, in floats.
static size_t start_of(const Params *params, int id)
{
    if (id > params->plan->param_count)
        return params->gradient_bytes / sizeof(float);
    return (size_t)(params->states[id].gradient - params->gradients);
}

// Sends the gradients from `first` up to those already sent, if they are at least so many values.
static void send_dense(Reduction *reduction, int first, size_t least_floats)
{
    const Params *params = reduction->params;
    size_t start = start_of(params, first), count = start_of(params, reduction->sent) - start;
    if (count == 0 || count < least_floats)
        return;
    reduction->backend->all_reduce(reduction->backend, params->gradients + start, count);
    reduction->sent = first;
}

static void send_table(Reduction *reduction, int id)
{
    const Params *params = reduction->params;
    const TouchedRows *touched = &reduction->touched->tables[id];
    TableRows table = {params->states[id].gradient, params_touched(params, id), params->plan->params[id].cols,
                       touched->rows, touched->count};
    send_dense(reduction, id + 1, 0);
    reduction->backend->all_reduce_rows(reduction->backend, &table);
    reduction->sent = id;
}

void reduction_advance(Reduction *reduction, int node)
{
    const PlanParam *params = reduction->params->plan->params;
    while (reduction->complete > 1 && params[reduction->complete - 1].first_node >= node)
        if (params[--reduction->complete].ngram)
            send_table(reduction, reduction->complete);
    send_dense(reduction, reduction->complete, reduction->bucket_floats);
}

void reduction_end(Reduction *reduction)
{
    assert(reduction->complete == 1);
    send_dense(reduction, 1, 0);
    reduction->backend->join(reduction->backend);
}

// The rank that updates each of optimiser->matrices. The caller frees the result.
static int *find_owners(const Optimiser *optimiser, const Backend *backend)
{
    int *owners = xcalloc((size_t)optimiser->matrix_count + 1, sizeof *owners);
    for (const MuonBatch *batch = optimiser->batches; batch < optimiser->batches + optimiser->batch_count; batch++) {
        for (int rank = 0; rank < exchange_ranks(backend); rank++) {
            Share share = exchange_share(backend, batch->args.count, rank);
            for (int i = 0; i < share.count; i++)
                owners[batch->first + share.first + i] = rank;
        }
    }
    return owners;
}

static void spread(const Optimiser *optimiser, Backend *backend, const int *owners, TensorKind kind)
{
    Parcel *parcels = xcalloc((size_t)optimiser->matrix_count + 1, sizeof *parcels);
    for (int i = 0; i < optimiser->matrix_count; i++) {
        int id = optimiser->matrices[i];
        size_t count = (size_t)params_size(optimiser->params->plan, id, kind);
        parcels[i] = (Parcel){params_tensor(optimiser->params, id, kind), count, owners[i]};
    }
    backend->broadcast(backend, parcels, optimiser->matrix_count);
    backend->join(backend);
    free(parcels);
}

void exchange_weights(const Optimiser *optimiser, Backend *backend)
{
    if (exchange_ranks(backend) == 1)
        return;
    int *owners = find_owners(optimiser, backend);
    spread(optimiser, backend, owners, TENSOR_WEIGHT);
    // What the update did for this rank's own matrices.
    for (int i = 0; i < optimiser->matrix_count; i++) {
        if (owners[i] == backend->options.peers->rank)
            continue;
        const ParamState *state = &optimiser->params->states[optimiser->matrices[i]];
        int64_t count = params_size(optimiser->params->plan, optimiser->matrices[i], TENSOR_WEIGHT);
        backend->convert(backend, &(ConvertArgs){count, state->master, state->working});
        backend->zero(backend, state->gradient, (size_t)count * sizeof(float));
    }
    free(owners);
}

void exchange_moments(const Optimiser *optimiser, Backend *backend)
{
    if (exchange_ranks(backend) == 1)
        return;
    int *owners = find_owners(optimiser, backend);
    spread(optimiser, backend, owners, TENSOR_MOMENT1);
    spread(optimiser, backend, owners, TENSOR_MOMENT2);
    free(owners);
}
