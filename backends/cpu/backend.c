// The reference backend: fp32, OpenBLAS and OpenMP. Every call runs at once. Work is split by shape, never by the
// number of threads, so results repeat bit for bit on one machine.
#include "backends/backend.h"

#include "backends/cpu/kernels.h"
#include "base/clock.h"
#include "base/memory.h"

#include <assert.h>
#include <cblas.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { ALIGNMENT = 256, OVERHEAD_BYTES = 64 << 20 };

typedef struct {
    Backend table;
    double *event_times;
    int event_count;
    bool failed; // only an exchange with peers can
    Error error;
} CpuBackend;

static void close_backend(Backend *self)
{
    free(((CpuBackend *)self)->event_times);
    free(self);
}

// What can be had without swapping, page cache included.
static size_t available_bytes(void)
{
    size_t bytes = (size_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), kilobytes;
    FILE *file = fopen("/proc/meminfo", "re");
    if (!file)
        return bytes;
    for (char line[256]; fgets(line, sizeof line, file);)
        if (sscanf(line, "MemAvailable: %zu", &kilobytes) == 1)
            bytes = kilobytes << 10;
    fclose(file);
    return bytes;
}

static void *allocate(Backend *self, size_t bytes)
{
    (void)self;
    void *memory;
    // Linux grants more than it has, and kills the process that touches it.
    if (bytes > OVERHEAD_BYTES && bytes > available_bytes())
        return NULL;
    return posix_memalign(&memory, ALIGNMENT, bytes ? bytes : 1) == 0 ? memset(memory, 0, bytes) : NULL;
}

static void release(Backend *self, void *memory)
{
    (void)self;
    free(memory);
}

static void copy(Backend *self, void *to, const void *from, size_t bytes)
{
    (void)self;
    memcpy(to, from, bytes);
}

static void upload_after(Backend *self, void *device, const void *host, size_t bytes, int event)
{
    (void)event;
    copy(self, device, host, bytes);
}

static void zero(Backend *self, void *memory, size_t bytes)
{
    (void)self;
    memset(memory, 0, bytes);
}

static void measure_memory(Backend *self, size_t *free_bytes, size_t *used_bytes)
{
    (void)self;
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    *free_bytes = available_bytes();
    *used_bytes = (size_t)usage.ru_maxrss << 10;
}

static void event_record(Backend *self, int event)
{
    CpuBackend *cpu = (CpuBackend *)self;
    for (; cpu->event_count <= event; cpu->event_count++)
        cpu->event_times = array_grow(cpu->event_times, cpu->event_count, sizeof *cpu->event_times);
    cpu->event_times[event] = clock_now();
}

static double event_seconds(Backend *self, int from, int to)
{
    const CpuBackend *cpu = (CpuBackend *)self;
    assert(from < cpu->event_count && to < cpu->event_count);
    return cpu->event_times[to] - cpu->event_times[from];
}

static int wait_for(Backend *self, int event, Error *err)
{
    const CpuBackend *cpu = (CpuBackend *)self;
    (void)event;
    return cpu->failed ? fail(err, "%s", cpu->error.message) : 0;
}

static void all_reduce(Backend *self, float *values, size_t count)
{
    CpuBackend *cpu = (CpuBackend *)self;
    Peers *peers = self->options.peers;
    cpu->failed = cpu->failed || peers->sum(peers, values, count, &cpu->error) < 0;
}

static void all_reduce_rows(Backend *self, const TableRows *table)
{
    int64_t width = table->width;
    size_t row_bytes = (size_t)width * sizeof(float);
    float *packed = xcalloc((size_t)table->count, row_bytes);
    for (int64_t i = 0; i < table->count; i++)
        memcpy(packed + i * width, table->gradient + table->rows[i] * width, row_bytes);
    all_reduce(self, packed, (size_t)(table->count * width));
    for (int64_t i = 0; i < table->count; i++)
        memcpy(table->gradient + table->rows[i] * width, packed + i * width, row_bytes);
    free(packed);
}

static void broadcast(Backend *self, const Parcel *parcels, int count)
{
    CpuBackend *cpu = (CpuBackend *)self;
    Peers *peers = self->options.peers;
    for (const Parcel *parcel = parcels; parcel < parcels + count && !cpu->failed; parcel++)
        cpu->failed =
            peers->broadcast(peers, parcel->device, parcel->count * sizeof(float), parcel->owner, &cpu->error) < 0;
}

// The three above are done when they return.
static void join(Backend *self)
{
    (void)self;
}

static size_t attention_scratch_bytes(const AttentionArgs *shape, BackendOptions options)
{
    (void)shape, (void)options;
    return 0;
}

BackendTraits cpu_backend_traits(void)
{
    return (BackendTraits){sizeof(float), OVERHEAD_BYTES, .attention_scratch_bytes = attention_scratch_bytes};
}

Backend *cpu_backend_open(BackendOptions options)
{
    // The kernels share out the work. OpenBLAS's OpenMP build sees that; its build with threads of its own must be
    // told.
    if (openblas_get_parallel() == OPENBLAS_THREAD)
        openblas_set_num_threads(1);

    CpuBackend *cpu = xcalloc(1, sizeof *cpu);
    cpu->table = (Backend){
        .name = "cpu",
        .traits = cpu_backend_traits(),
        .options = options,
        .close = close_backend,
        .allocate = allocate,
        .release = release,
        .allocate_staging = allocate,
        .release_staging = release,
        .upload = copy,
        .upload_after = upload_after,
        .download = copy,
        .copy = copy,
        .zero = zero,
        .memory = measure_memory,
        .event_record = event_record,
        .event_seconds = event_seconds,
        .wait = wait_for,
        .all_reduce = all_reduce,
        .all_reduce_rows = all_reduce_rows,
        .broadcast = broadcast,
        .join = join,
    };
#define FILL_IN(name, Args) cpu->table.name = cpu_##name;
    BACKEND_KERNELS(FILL_IN)
#undef FILL_IN
    return &cpu->table;
}
