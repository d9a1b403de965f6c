// One implementation of a task, a kernel file or a library, and what the judge made of it.
#pragma once

#include "backends/cuda/jit/declaration.h"
#include "backends/cuda/jit/library.h"
#include "kernel_search/task/task.h"
#include "kernel_search/task/toolchain.h"

enum { KERNEL_HEADER_COUNT = 3 };
// What a kernel file may include. Archived kernels do, so whatever these offer must keep working.
extern const SourceFile kernel_headers[KERNEL_HEADER_COUNT];

typedef enum {
    KERNEL_CORRECT, // or not yet found at fault
    KERNEL_BAD_DECLARATION,
    KERNEL_COMPILE_ERROR,
    KERNEL_FORBIDDEN,
    KERNEL_LAUNCH_FAILED,
    KERNEL_FAULT,
    KERNEL_HANG,
    KERNEL_CHANGED_INPUT,
    KERNEL_OUT_OF_BOUNDS,
    KERNEL_UNWRITTEN,
    KERNEL_WRONG,
    KERNEL_IMPRECISE,
    KERNEL_TOO_FAST,
} KernelVerdict;
const char *kernel_verdict_name(KernelVerdict verdict);

// Start as {.source} or {.library}, and release with implementation_free.
typedef struct {
    char *source; // owned
    LibraryKind library;

    char *cubin_path;
    Buffer cubin, compiler_log;

    KernelVerdict verdict;
    Error reason;
    Task failed_at;                // the shape of the call that failed, if one did
    bool compared;                 // some outputs were, so the next two hold
    double error, max_difference;  // against float64: relative RMS, and absolute
    double seconds;                // the median timed call, if it is correct
    Buffer sanitizer_log, profile; // from implementation_diagnose
} Implementation;

// What every compilation and benchmark needs.
typedef struct {
    Hardware card;
    bool confined;
    unsigned timeout_seconds; // of one call
} Testbed;

// Reads the declaration, compiles, and checks the machine code. A fault of the kernel's is a verdict, not a failure.
// Threads may build different implementations at once.
int implementation_build(Implementation *implementation, const Task *task, const Testbed *testbed, Error *err);
// The launches at a shape. False, with a verdict, if they cannot be made.
bool implementation_declare(Declaration *out, Implementation *implementation, const Task *task, const Testbed *testbed);
// Keeps the first verdict that it is given.
void implementation_reject(Implementation *implementation, KernelVerdict verdict, const char *format, ...)
    PRINTF_LIKE(3);
// Fills in Nsight Compute's summary of a correct kernel, or compute-sanitizer's findings on one that failed a call.
void implementation_diagnose(Implementation *who, const Task *task, const Testbed *testbed);
void implementation_free(Implementation *implementation);

// The path of the judge's own kernels, compiled. The caller frees it.
int harness_build(char **out, const Testbed *testbed, Error *err);
