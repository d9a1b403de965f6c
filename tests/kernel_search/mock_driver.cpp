// A libcuda.so.1 with no card behind it. Whatever cubin is loaded, a kernel is found by name among the judge's own and
// the tests', compiled here for the CPU, and its threads run one after another.
#include <dlfcn.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define __global__
#define __device__
#define __launch_bounds__(threads)
static struct {
    unsigned x;
} threadIdx, blockIdx, blockDim, gridDim;

#include "kernel_search/task/device/harness.cu"
#undef EACH
#include "kernels.cu"

#include "fp8_kernels.cuh"

enum { INVALID_VALUE = 1, NOT_FOUND = 500, ILLEGAL_ADDRESS = 700 };
static int sticky_error;
static sigjmp_buf landing;

static int run_threads(void *function, const int64_t *a)
{
    typedef void Kernel(int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t,
                        int64_t, int64_t);
    signal(SIGSEGV, [](int) { siglongjmp(landing, 1); });
    if (sigsetjmp(landing, 1))
        return ILLEGAL_ADDRESS;
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++)
            ((Kernel *)function)(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11]);
    return 0;
}

// The one graph. A node with no function records an event.
static struct Node {
    void *function;
    double *event;
    unsigned grid, block;
    int64_t arguments[12];
} nodes[8];
static int node_count;
static bool capturing;

static void run_node(const Node &node)
{
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    gridDim.x = node.grid;
    blockDim.x = node.block;
    if (!node.function)
        *node.event = 1e3 * now.tv_sec + 1e-6 * now.tv_nsec;
    else if (!sticky_error)
        sticky_error = run_threads(node.function, node.arguments);
}

static int queue(const Node &node)
{
    if (capturing)
        nodes[node_count++] = node;
    else
        run_node(node);
    return 0;
}

// clang-format off
extern "C" {
int cuInit(unsigned) { return 0; }
int cuGetErrorString(int, const char **text) { *text = "the mock says no"; return 0; }
int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *handle, int) { *handle = 0; return 0; }
int cuDeviceGetName(char *name, int size, int) { snprintf(name, size, "NVIDIA H100 80GB HBM3"); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int) { *bytes = (size_t)80 << 30; return 0; }
int cuDeviceGetAttribute(int *value, int which, int) { *value = which == 16 ? 132 : which == 75 ? 9 : 0; return 0; }
int cuDeviceGetUuid(char *bytes, int) { memset(bytes, 1, 16); return 0; }
int cuDevicePrimaryCtxRetain(void **, int) { return 0; }
int cuCtxSetCurrent(void *) { return 0; }
int cuCtxSynchronize() { return sticky_error; }
int cuMemAlloc_v2(void **out, size_t bytes) { return !(*out = malloc(bytes)); }
int cuMemsetD8_v2(void *to, unsigned char value, size_t bytes) { memset(to, value, bytes); return 0; }
int cuMemsetD8Async(void *to, unsigned char value, size_t bytes, void *) { return cuMemsetD8_v2(to, value, bytes); }
int cuMemcpyHtoD_v2(void *to, const void *from, size_t bytes) { memcpy(to, from, bytes); return 0; }
int cuMemcpyDtoH_v2(void *to, const void *from, size_t bytes) { memcpy(to, from, bytes); return 0; }
int cuModuleLoad(void **module, const char *) { *module = dlopen("libcuda.so.1", RTLD_LAZY); return 0; }
int cuModuleGetFunction(void **out, void *module, const char *name) { return (*out = dlsym(module, name)) ? 0 : NOT_FOUND; }
int cuModuleLoadData() { return INVALID_VALUE; }
int cuModuleUnload(void *) { return 0; }
int cuOccupancyMaxActiveBlocksPerMultiprocessor() { return INVALID_VALUE; }
int cuFuncSetAttribute(void *, int, int) { return 0; }
int cuTensorMapEncodeTiled() { return INVALID_VALUE; }
int cuStreamCreate(void **stream, unsigned) { *stream = nodes; return 0; }
int cuEventCreate(void **event, unsigned) { return !(*event = malloc(sizeof(double))); }
int cuEventRecordWithFlags(double *event, void *, unsigned) { return queue({NULL, event}); }
int cuEventElapsedTime(float *milliseconds, double *from, double *to) { *milliseconds = *to - *from; return 0; }
int cuStreamBeginCapture_v2(void *, int) { capturing = true; node_count = 0; return 0; }
int cuStreamEndCapture(void *, void **graph) { capturing = false; *graph = nodes; return 0; }
int cuGraphInstantiateWithFlags(void **ready, void *graph, unsigned long long) { *ready = graph; return 0; }
int cuGraphUpload(void *, void *) { return 0; }
int cuGraphLaunch(void *, void *) { for (int i = 0; i < node_count; i++) run_node(nodes[i]); return 0; }
int cuGraphDestroy(void *) { return 0; }
int cuGraphExecDestroy(void *) { return 0; }
// clang-format on

// The worker gives every argument 8 bytes, and ends the list with NULL.
int cuLaunchKernelEx(const unsigned *config, void *function, int64_t **arguments, void **)
{
    Node node = {function, NULL, config[0], config[3]};
    for (int i = 0; i < 12 && arguments[i]; i++)
        node.arguments[i] = *arguments[i];
    Dl_info found;
    if (!capturing && dladdr(function, &found) && strncmp(found.dli_sname, "harness_", 8) != 0)
        return INVALID_VALUE; // what is judged must run from a graph
    if (function == (void *)too_many_threads && node.block > 32)
        return INVALID_VALUE;
    if (function == (void *)harness_find_touched) // the same work in one thread, which is much quicker
        node.grid = node.block = 1;
    return queue(node);
}
}
