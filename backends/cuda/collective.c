#include "backends/cuda/collective.h"

#include "base/memory.h"
#include "base/progress.h"
#include "base/symbols.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

// From nccl.h; the same throughout NCCL 2. Each call returns 0 on success.
enum { NCCL_SUM = 0, NCCL_FLOAT = 7 };
typedef struct {
    char bytes[128];
} NcclId;

enum { PACKED_FLOATS = 16 << 20, CONNECT_SECONDS = 180 };

typedef struct Collective {
    int (*new_id)(NcclId *id);
    int (*start)(void **communicator, int ranks, NcclId id, int rank);
    int (*abort)(void *communicator);
    int (*all_reduce)(const void *in, void *out, size_t count, int type, int op, void *communicator,
                      cudaStream_t stream);
    int (*broadcast)(const void *in, void *out, size_t count, int type, int root, void *communicator,
                     cudaStream_t stream);
    int (*group_start)(void);
    int (*group_end)(void);
    const char *(*error_text)(int status);

    void *communicator;
    cudaStream_t stream;
    float *packed; // [PACKED_FLOATS]: rows of a table on their way
} Collective;

static bool nccl_check(Cuda *cuda, int status, const char *what)
{
    if (status != 0)
        return cuda_fail(cuda, "NCCL cannot %s: %s; NCCL_DEBUG=WARN says more", what,
                         cuda->collective->error_text(status));
    return !cuda->failed;
}

static bool sum(Cuda *cuda, float *device, size_t count)
{
    Collective *nccl = cuda->collective;
    int status = nccl->all_reduce(device, device, count, NCCL_FLOAT, NCCL_SUM, nccl->communicator, nccl->stream);
    return nccl_check(cuda, status, "sum the gradients");
}

static void all_reduce(Backend *self, float *device, size_t count)
{
    Cuda *cuda = cuda_of(self);
    if (cuda_hand_over(cuda, cuda->stream, cuda->collective->stream))
        sum(cuda, device, count);
}

static void all_reduce_rows(Backend *self, const TableRows *table)
{
    Cuda *cuda = cuda_of(self);
    Collective *nccl = cuda->collective;
    int64_t most = PACKED_FLOATS / table->width;
    bool well = cuda_hand_over(cuda, cuda->stream, nccl->stream);
    for (int64_t first = 0; well && first < table->count; first += most) {
        TableRows part = *table;
        part.rows += first;
        part.count = table->count - first < most ? table->count - first : most;
        cuda_pack_rows(cuda, &part, nccl->packed, false, nccl->stream);
        well = sum(cuda, nccl->packed, (size_t)(part.count * part.width));
        cuda_pack_rows(cuda, &part, nccl->packed, true, nccl->stream);
    }
}

// As one group, which NCCL launches together.
static void broadcast(Backend *self, const Parcel *parcels, int count)
{
    Cuda *cuda = cuda_of(self);
    Collective *nccl = cuda->collective;
    if (!cuda_hand_over(cuda, cuda->stream, nccl->stream) || !nccl_check(cuda, nccl->group_start(), "start a group"))
        return;
    for (const Parcel *parcel = parcels; parcel < parcels + count; parcel++)
        nccl_check(cuda,
                   nccl->broadcast(parcel->device, parcel->device, parcel->count, NCCL_FLOAT, parcel->owner,
                                   nccl->communicator, nccl->stream),
                   "send a matrix");
    nccl_check(cuda, nccl->group_end(), "send the matrices");
}

static void join(Backend *self)
{
    Cuda *cuda = cuda_of(self);
    cuda_hand_over(cuda, cuda->collective->stream, cuda->stream);
}

static bool load(Cuda *cuda, Collective *nccl)
{
    void *library = dlopen("libnccl.so.2", RTLD_NOW);
#ifdef NCCL_LIBRARY // where the build found it, which for a pip wheel is off the loader's path
    library = library ? library : dlopen(NCCL_LIBRARY, RTLD_NOW);
#endif
    if (!library)
        return cuda_fail(cuda, "several cards need NCCL 2: %s; scripts/setup installs it", dlerror());
    const Symbol calls[] = {{&nccl->new_id, "ncclGetUniqueId"},  {&nccl->start, "ncclCommInitRank"},
                            {&nccl->abort, "ncclCommAbort"},     {&nccl->all_reduce, "ncclAllReduce"},
                            {&nccl->broadcast, "ncclBroadcast"}, {&nccl->group_start, "ncclGroupStart"},
                            {&nccl->group_end, "ncclGroupEnd"},  {&nccl->error_text, "ncclGetErrorString"}};
    if (symbols_find(library, calls, COUNT_OF(calls)))
        return cuda_fail(cuda, "this NCCL is too old: %s; install 2.18 or later", dlerror());
    return true;
}

// NCCL connects the cards on the first call of each kind, which takes seconds; this does so before any clock starts.
static bool warm_up(Cuda *cuda)
{
    size_t count = WORKSPACE_BYTES / sizeof(float) / 8;
    cuda->backend.zero(&cuda->backend, cuda->workspace, count * sizeof(float));
    all_reduce(&cuda->backend, cuda->workspace, count);
    broadcast(&cuda->backend, &(Parcel){cuda->workspace, count, 0}, 1);
    join(&cuda->backend);
    return CUDA_TRY(cuda, cudaStreamSynchronize(cuda->stream));
}

// Where peer-to-peer over PCIe is broken, NCCL hangs, on the host or on the card, and no call can be taken back.
static void *exit_unless_connected(void *connected)
{
    struct timespec deadline = {.tv_sec = time(NULL) + CONNECT_SECONDS};
    while (sem_timedwait(connected, &deadline) < 0) {
        if (errno != ETIMEDOUT)
            continue;
        progress_note("NCCL has not connected the cards in %d s. With GeForce cards, try NCCL_P2P_DISABLE=1; "
                      "NCCL_DEBUG=INFO says more.",
                      CONNECT_SECONDS);
        _exit(EXIT_FAILURE);
    }
    return NULL;
}

static bool connect_cards(Cuda *cuda, NcclId id)
{
    const Peers *peers = cuda->backend.options.peers;
    Collective *nccl = cuda->collective;
    sem_t connected;
    pthread_t watcher;
    sem_init(&connected, 0, 0);
    if (pthread_create(&watcher, NULL, exit_unless_connected, &connected) != 0)
        return cuda_fail(cuda, "cannot start a thread");
    bool well =
        nccl_check(cuda, nccl->start(&nccl->communicator, peers->size, id, peers->rank), "join the other cards") &&
        warm_up(cuda);
    sem_post(&connected);
    pthread_join(watcher, NULL);
    return well;
}

bool cuda_collective_open(Cuda *cuda)
{
    Peers *peers = cuda->backend.options.peers;
    Collective *nccl = cuda->collective = xcalloc(1, sizeof *nccl);
    NcclId id = {{0}};
    Error err;
    if (!load(cuda, nccl) || (peers->rank == 0 && !nccl_check(cuda, nccl->new_id(&id), "start")))
        return false;
    if (peers->broadcast(peers, &id, sizeof id, 0, &err) < 0)
        return cuda_fail(cuda, "%s", err.message);
    cuda->backend.all_reduce = all_reduce;
    cuda->backend.all_reduce_rows = all_reduce_rows;
    cuda->backend.broadcast = broadcast;
    cuda->backend.join = join;
    // At the highest priority, so that NCCL's few blocks start as soon as any of the backward pass's have ended.
    int lowest = 0, highest = 0;
    return CUDA_TRY(cuda, cudaMalloc((void **)&nccl->packed, PACKED_FLOATS * sizeof(float))) &&
           CUDA_TRY(cuda, cudaDeviceGetStreamPriorityRange(&lowest, &highest)) &&
           CUDA_TRY(cuda, cudaStreamCreateWithPriority(&nccl->stream, cudaStreamNonBlocking, highest)) &&
           connect_cards(cuda, id);
}

void cuda_collective_close(Cuda *cuda)
{
    Collective *nccl = cuda->collective;
    if (!nccl)
        return;
    // Not ncclCommDestroy, which can wait for a rank that is gone. Ranks that finish meet before they close.
    if (nccl->communicator)
        nccl->abort(nccl->communicator);
    if (nccl->packed)
        cudaFree(nccl->packed);
    if (nccl->stream)
        cudaStreamDestroy(nccl->stream);
    free(nccl);
}
