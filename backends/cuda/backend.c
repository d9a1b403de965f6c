// The device, its memory, events and graphs, and the table of kernels.
#include "backends/backend.h"

#include "backends/cuda/collective.h"
#include "backends/cuda/common/context.h"
#include "backends/cuda/hopper/attention.h"
#include "backends/cuda/libraries.h"
#include "backends/cuda/tuning.h"
#include "backends/hardware.h"
#include "base/file.h"
#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

bool cuda_fail(Cuda *cuda, const char *format, ...)
{
    if (!cuda->failed) {
        va_list args;
        va_start(args, format);
        vsnprintf(cuda->error.message, sizeof cuda->error.message, format, args);
        va_end(args);
    }
    cuda->failed = true;
    return false;
}

bool cuda_check(Cuda *cuda, cudaError_t status, const char *what)
{
    if (status == cudaErrorNoKernelImageForDevice)
        return cuda_fail(cuda, "this build has no kernels for this card; build again on this machine with scripts/run");
    if (status != cudaSuccess)
        return cuda_fail(cuda, "CUDA: %s: %s", what, cudaGetErrorString(status));
    return !cuda->failed;
}

static void *allocate(Backend *self, size_t bytes)
{
    size_t free_bytes = SIZE_MAX, used_bytes = 0;
    if (env_text(MEMORY_CAP_VARIABLE))
        self->memory(self, &free_bytes, &used_bytes);
    void *device = NULL;
    if (bytes > free_bytes || cudaMalloc(&device, bytes) != cudaSuccess) {
        cudaGetLastError();
        return NULL;
    }
    Cuda *cuda = cuda_of(self);
    cuda->allocations = array_grow(cuda->allocations, cuda->allocation_count, sizeof(Allocation));
    cuda->allocations[cuda->allocation_count++] = (Allocation){device, bytes};
    self->zero(self, device, bytes);
    return device;
}

static void release(Backend *self, void *device)
{
    Cuda *cuda = cuda_of(self);
    for (size_t i = 0; i < cuda->allocation_count; i++)
        if (cuda->allocations[i].device == device)
            cuda->allocations[i] = cuda->allocations[--cuda->allocation_count];
    CUDA_TRY(cuda, cudaFree(device));
}

static void *allocate_staging(Backend *self, size_t bytes)
{
    void *host = NULL;
    return CUDA_TRY(cuda_of(self), cudaMallocHost(&host, bytes)) ? host : NULL;
}

static void release_staging(Backend *self, void *host)
{
    CUDA_TRY(cuda_of(self), cudaFreeHost(host));
}

static void upload(Backend *self, void *device, const void *host, size_t bytes)
{
    Cuda *cuda = cuda_of(self);
    CUDA_TRY(cuda, cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, cuda->stream));
}

static void copy_on_device(Backend *self, void *device, const void *from_device, size_t bytes)
{
    Cuda *cuda = cuda_of(self);
    CUDA_TRY(cuda, cudaMemcpyAsync(device, from_device, bytes, cudaMemcpyDeviceToDevice, cuda->stream));
}

static void download(Backend *self, void *host, const void *device, size_t bytes)
{
    Cuda *cuda = cuda_of(self);
    CUDA_TRY(cuda, cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, cuda->stream));
}

static void zero(Backend *self, void *device, size_t bytes)
{
    Cuda *cuda = cuda_of(self);
    CUDA_TRY(cuda, cudaMemsetAsync(device, 0, bytes, cuda->stream));
}

static void memory(Backend *self, size_t *free_bytes, size_t *used_bytes)
{
    Cuda *cuda = cuda_of(self);
    size_t total = 0, allocated = 0;
    *free_bytes = 0;
    CUDA_TRY(cuda, cudaMemGetInfo(free_bytes, &total));
    for (size_t i = 0; i < cuda->allocation_count; i++)
        allocated += cuda->allocations[i].bytes;
    Hardware card = {.memory_bytes = (int64_t)total};
    hardware_find_card(&card, self->options.device, &(Error){0});
    size_t own = hardware_own_memory(&card, allocated, self->traits.overhead_bytes);
    *used_bytes = own < total - *free_bytes ? own : total - *free_bytes;
    *free_bytes = (size_t)hardware_free_memory(&card, (int64_t)*free_bytes, (int64_t)*used_bytes, host_memory());
}

static cudaEvent_t event_of(Cuda *cuda, int event)
{
    while (cuda->event_count <= (size_t)event) {
        cuda->events = array_grow(cuda->events, cuda->event_count, sizeof(cudaEvent_t));
        CUDA_TRY(cuda, cudaEventCreate(&cuda->events[cuda->event_count++]));
    }
    return cuda->events[event];
}

static void event_record(Backend *self, int event)
{
    Cuda *cuda = cuda_of(self);
    CUDA_TRY(cuda, cudaEventRecord(event_of(cuda, event), cuda->stream));
}

static double event_seconds(Backend *self, int from, int to)
{
    Cuda *cuda = cuda_of(self);
    float milliseconds = 0;
    CUDA_TRY(cuda, cudaEventElapsedTime(&milliseconds, event_of(cuda, from), event_of(cuda, to)));
    return 1e-3 * milliseconds;
}

static int wait_for(Backend *self, int event, Error *err)
{
    Cuda *cuda = cuda_of(self);
    cudaError_t status =
        event == EVERYTHING ? cudaStreamSynchronize(cuda->stream) : cudaEventSynchronize(event_of(cuda, event));
    return cuda_check(cuda, status, "a kernel failed") ? 0 : fail(err, "%s", cuda->error.message);
}

bool cuda_hand_over(Cuda *cuda, cudaStream_t from, cudaStream_t to)
{
    return CUDA_TRY(cuda, cudaEventRecord(cuda->handed_over, from)) &&
           CUDA_TRY(cuda, cudaStreamWaitEvent(to, cuda->handed_over, 0));
}

static void upload_after(Backend *self, void *device, const void *host, size_t bytes, int event)
{
    Cuda *cuda = cuda_of(self);
    if (event == EVERYTHING) {
        upload(self, device, host, bytes);
        return;
    }
    CUDA_TRY(cuda, cudaStreamWaitEvent(cuda->uploads, event_of(cuda, event), 0));
    CUDA_TRY(cuda, cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, cuda->uploads));
    cuda_hand_over(cuda, cuda->uploads, cuda->stream);
}

static void enter_lane(Backend *self, int lane)
{
    Cuda *cuda = cuda_of(self);
    self->stream = cuda->stream = cuda->lanes[lane].stream;
    cuda->workspace = cuda->lanes[lane].workspace;
}

static void fork_lanes(Backend *self)
{
    Cuda *cuda = cuda_of(self);
    for (int lane = 1; lane < LANE_COUNT; lane++)
        cuda_hand_over(cuda, cuda->stream, cuda->lanes[lane].stream);
}

static void merge_lanes(Backend *self)
{
    Cuda *cuda = cuda_of(self);
    enter_lane(self, 0);
    for (int lane = 1; lane < LANE_COUNT; lane++)
        cuda_hand_over(cuda, cuda->lanes[lane].stream, cuda->stream);
}

static void graph_begin(Backend *self)
{
    Cuda *cuda = cuda_of(self);
    CUDA_TRY(cuda, cudaStreamBeginCapture(cuda->stream, cudaStreamCaptureModeRelaxed));
}

static void *graph_end(Backend *self)
{
    Cuda *cuda = cuda_of(self);
    cudaGraph_t graph = NULL;
    cudaGraphExec_t ready = NULL;
    if (CUDA_TRY(cuda, cudaStreamEndCapture(cuda->stream, &graph)) &&
        CUDA_TRY(cuda, cudaGraphInstantiateWithFlags(&ready, graph, 0))) {
        cuda->graphs = array_grow(cuda->graphs, cuda->graph_count, sizeof(cudaGraphExec_t));
        cuda->graphs[cuda->graph_count++] = ready;
    }
    if (graph)
        cudaGraphDestroy(graph);
    return ready;
}

static void graph_launch(Backend *self, void *graph)
{
    Cuda *cuda = cuda_of(self);
    CUDA_TRY(cuda, cudaGraphLaunch(graph, cuda->stream));
}

static void close_backend(Backend *self)
{
    Cuda *cuda = cuda_of(self);
    if (cuda->stream)
        cudaStreamSynchronize(cuda->stream);
    for (size_t i = 0; i < cuda->graph_count; i++)
        cudaGraphExecDestroy(cuda->graphs[i]);
    for (size_t i = 0; i < cuda->event_count; i++)
        cudaEventDestroy(cuda->events[i]);
    cuda_collective_close(cuda);
    cuda_attentions_close(cuda);
    cuda_matmuls_close(cuda);
    cuda_formulas_close(cuda);
    tuning_close(cuda->tuning);
    for (const Lane *lane = cuda->lanes; lane < cuda->lanes + LANE_COUNT && lane->stream; lane++) {
        cudaFree(lane->workspace);
        cudaStreamDestroy(lane->stream);
    }
    if (cuda->uploads)
        cudaStreamDestroy(cuda->uploads);
    if (cuda->handed_over)
        cudaEventDestroy(cuda->handed_over);
    free(cuda->allocations);
    free(cuda->graphs);
    free(cuda->events);
    free(cuda);
}

BackendTraits cuda_backend_traits(void)
{
    return (BackendTraits){.activation_bytes = 2,
                           .overhead_bytes = ((size_t)800 << 20) + (LANE_COUNT - 1) * (size_t)WORKSPACE_BYTES,
                           .attention_scratch_bytes = cuda_attention_scratch_bytes,
                           .attention_reads_dots = hopper_attention_supports};
}

size_t cuda_cublas_version(void)
{
    return load_cublas_lt(&(Cuda){0}) ? cublas_lt.GetVersion() : 0;
}

static bool open_streams(Cuda *cuda)
{
    for (Lane *lane = cuda->lanes; lane < cuda->lanes + LANE_COUNT; lane++)
        if (!CUDA_TRY(cuda, cudaStreamCreateWithFlags(&lane->stream, cudaStreamNonBlocking)) ||
            !CUDA_TRY(cuda, cudaMalloc(&lane->workspace, WORKSPACE_BYTES)))
            return false;
    enter_lane(&cuda->backend, 0);
    return CUDA_TRY(cuda, cudaStreamCreateWithFlags(&cuda->uploads, cudaStreamNonBlocking)) &&
           CUDA_TRY(cuda, cudaEventCreateWithFlags(&cuda->handed_over, cudaEventDisableTiming));
}

static bool open_device(Cuda *cuda)
{
    BackendOptions options = cuda->backend.options;
    struct cudaDeviceProp card;
    if (!cuda_check(cuda, cudaSetDevice(options.device), "no usable card") ||
        !CUDA_TRY(cuda, cudaGetDeviceProperties(&card, options.device)))
        return false;
    if (card.major < 8)
        return cuda_fail(cuda, "%s is sm_%d%d; bf16 training needs sm_80 (Ampere) or later", card.name, card.major,
                         card.minor);
    if (!load_cublas_lt(cuda))
        return false;
    cuda->sms = card.multiProcessorCount;
    cuda->arch = 10 * card.major + card.minor;
    cuda->hopper = backend_has_own_kernels(cuda->arch) && !options.portable;
    if (!cuda->hopper)
        cuda->backend.traits.attention_reads_dots = NULL;
    cuda->backend.lacks_fp8 = !backend_has_fp8(cuda->arch);
    cuda->tuning = tuning_open(card.name, cuda->sms);
    return open_streams(cuda);
}

int cuda_backend_open(Backend **out, BackendOptions options, Error *err)
{
    Cuda *cuda = xcalloc(1, sizeof *cuda);
    cuda->backend = (Backend){
        .name = "cuda",
        .traits = cuda_backend_traits(),
        .options = options,
        .close = close_backend,
        .allocate = allocate,
        .release = release,
        .allocate_staging = allocate_staging,
        .release_staging = release_staging,
        .upload = upload,
        .upload_after = upload_after,
        .download = download,
        .copy = copy_on_device,
        .zero = zero,
        .memory = memory,
        .event_record = event_record,
        .event_seconds = event_seconds,
        .wait = wait_for,
        .graph_begin = graph_begin,
        .graph_end = graph_end,
        .graph_launch = graph_launch,
        .fork = fork_lanes,
        .enter = enter_lane,
        .merge = merge_lanes,
    };
#define SET_KERNEL(name, Args) cuda->backend.name = cuda_##name;
    BACKEND_KERNELS(SET_KERNEL)
#undef SET_KERNEL
    if (!open_device(cuda) || (options.peers && !cuda_collective_open(cuda))) {
        *err = cuda->error;
        close_backend(&cuda->backend);
        return -1;
    }
    if (cuda->hopper)
        cuda->backend.matmul_with_norm = cuda_matmul_with_norm;
    *out = &cuda->backend;
    return 0;
}
