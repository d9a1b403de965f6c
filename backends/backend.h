// The table through which the engine reaches a device. Work is queued in order and may run later; a failure sticks,
// later calls do no harm, and `wait` reports it.
#pragma once

#include "backends/kernels.h"
#include "base/error.h"
#include "base/sha256.h"

#include <stddef.h>

typedef enum { BACKEND_CPU, BACKEND_CUDA } BackendKind;

// The hosts of a data-parallel training. Every rank makes the same calls in the same order, and they wait.
typedef struct Peers Peers;
struct Peers {
    int rank, size;
    int (*broadcast)(Peers *self, void *bytes, size_t size, int from_rank, Error *err);
    int (*sum)(Peers *self, float *values, size_t count, Error *err);
};

// Values in device memory, which one rank sends to the same place on all the others.
typedef struct {
    float *device;
    size_t count;
    int owner;
} Parcel;

// Some rows of a table's gradient, all in device memory.
typedef struct {
    float *gradient; // [any, width]; the width is a multiple of 8
    int width;
    const int32_t *rows;
    int64_t count;
} TableRows;

typedef struct {
    bool deterministic;  // results repeat bit for bit, at some cost in speed
    bool portable;       // CUDA: use no Hopper-only kernel
    int device;          // CUDA: which of the visible cards
    bool libraries_only; // CUDA, with `portable`: nor our mma matmuls
    Peers *peers;        // NULL for a process on its own; else they must outlive the backend
    bool untuned;        // CUDA: of several algorithms take the first, which is our own kernel where there is one
} BackendOptions;

typedef struct Backend Backend;

// Where CUDA has a choice of kernels: one of our own, or a library's.
typedef enum { ROUTE_OWN_MATMUL, ROUTE_OWN_FP8, ROUTE_HOPPER_ATTENTION, ROUTE_LIBRARY, ROUTE_COUNT } Route;

// What planning memory needs to know, with no device.
typedef struct {
    size_t activation_bytes; // of one element
    size_t overhead_bytes;   // driver context, libraries and their workspaces
    // Reads only the sizes and the format of dqkv: the pointers are NULL.
    size_t (*attention_scratch_bytes)(const AttentionArgs *shape, BackendOptions options);
    // Whether AttentionArgs.dots would be of use; NULL if never. With no device, it may say yes too often.
    bool (*attention_reads_dots)(const AttentionArgs *shape);
} BackendTraits;

struct Backend {
    const char *name;
    BackendTraits traits;
    BackendOptions options;
    bool lacks_fp8;                // matmuls in it
    void *stream;                  // CUDA's, for the promoted kernels; NULL on the CPU
    struct Promotions *promotions; // those kernels (backends/cuda/jit/promotions.h)
    // Set by the engine while results do not matter: the backend may time alternatives, running a kernel many times.
    bool rehearsing;
    // Set by the engine before that: `formula` and `matmul` only note their programs, to compile them all at once.
    bool surveying;
    // Set by a kernel that had to take a slower way, to a constant text that says which. The profiler clears it.
    const char *slow_path;
    int64_t launches[ROUTE_COUNT]; // so far; those in a graph count when it is recorded

    void (*close)(Backend *self);

    // Zero-filled and aligned to 256 bytes; NULL if it does not fit.
    void *(*allocate)(Backend *self, size_t bytes);
    void (*release)(Backend *self, void *device);
    // Host memory that copies need not wait for. Other host memory works too, and is done with on return.
    void *(*allocate_staging)(Backend *self, size_t bytes);
    void (*release_staging)(Backend *self, void *host);
    void (*upload)(Backend *self, void *device, const void *host, size_t bytes);
    // From staging memory. It waits only for that event (or EVERYTHING), and runs beside the work queued since.
    void (*upload_after)(Backend *self, void *device, const void *host, size_t bytes, int event);
    void (*download)(Backend *self, void *host, const void *device, size_t bytes);
    void (*copy)(Backend *self, void *device, const void *from_device, size_t bytes);
    void (*zero)(Backend *self, void *device, size_t bytes);
    void (*memory)(Backend *self, size_t *free_bytes, size_t *used_bytes); // used by this process, overhead included

    // Events are numbered from 0, and made on first use.
    void (*event_record)(Backend *self, int event);
    double (*event_seconds)(Backend *self, int from, int to); // once both have happened
    // Waits for an event, or with EVERYTHING for all queued work.
    int (*wait)(Backend *self, int event, Error *err);

    // NULL where launches are cheap. Work between begin and end is recorded, not run; it must have been rehearsed.
    // Graphs last until the backend closes.
    void (*graph_begin)(Backend *self);
    void *(*graph_end)(Backend *self);
    void (*graph_launch)(Backend *self, void *graph);

    // NULL where nothing runs side by side. `fork` opens LANE_COUNT queues, which start once the work queued so far is
    // done. Work goes to the lane last entered, at first 0, until `merge` makes later work wait for them all.
    void (*fork)(Backend *self);
    void (*enter)(Backend *self, int lane);
    void (*merge)(Backend *self);

    // NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member
    // With peers, and never within a graph. The first three start once the work queued so far is done, and run beside
    // later work, until `join` makes that wait for them.
    void (*all_reduce)(Backend *self, float *device, size_t count); // a sum, in place
    void (*all_reduce_rows)(Backend *self, const TableRows *table); // the same, of those rows
    void (*broadcast)(Backend *self, const Parcel *parcels, int count);
    void (*join)(Backend *self);

#define BACKEND_MEMBER(name, Args) void (*name)(Backend * self, const Args *args);
    BACKEND_KERNELS(BACKEND_MEMBER)
#undef BACKEND_MEMBER
    // NULL, or one kernel for the two. If it returns false, it has left both to the caller.
    bool (*matmul_with_norm)(Backend *self, const MatmulNormArgs *args);
};

enum { EVERYTHING = -1, LANE_COUNT = 4 };

// On success the caller releases *out with its `close`. AUTORESEARCH_PORTABLE=1 forces options.portable.
int backend_open(Backend **out, BackendKind kind, BackendOptions options, Error *err);
BackendTraits backend_traits(BackendKind kind);
bool backend_must_be_portable(void); // by that variable
// Whether a card gets those that options.portable leaves out, from this build and under that variable.
bool backend_has_own_kernels(int capability);
bool backend_has_fp8(int capability);
// Names the CUDA backend's matmuls by their source, its compiler and flags, and cuBLASLt. It needs no card.
Digest backend_matmuls_digest(void);

// The second of the two, as a kernel of its own.
void backend_run_norm(Backend *backend, const MatmulNormArgs *args);

// Each backend's own side of those calls.
Backend *cpu_backend_open(BackendOptions options);
BackendTraits cpu_backend_traits(void);
int cuda_backend_open(Backend **out, BackendOptions options, Error *err);
BackendTraits cuda_backend_traits(void);
size_t cuda_cublas_version(void); // 0 if cuBLASLt cannot be loaded
