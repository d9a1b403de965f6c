#include "kernel_search/judge/implementation.h"

#include "base/file.h"
#include "base/memory.h"
#include "kernel_search/judge/cubin.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_CUBIN_BYTES = 64 << 20 };

extern const char kernel_element_text[], kernel_values_text[];
extern const char kernel_tally_text[], kernel_check_text[], kernel_harness_text[];
extern const char kernel_ptx_text[], kernel_cluster_text[], kernel_ring_text[];

const SourceFile kernel_headers[] = {{"backends/cuda/hopper/ptx.cuh", kernel_ptx_text},
                                     {"backends/cuda/hopper/cluster.cuh", kernel_cluster_text},
                                     {"kernels/device/product_ring.cuh", kernel_ring_text}};

const char *kernel_verdict_name(KernelVerdict verdict)
{
    static const char *const names[] = {
        "correct",       "bad-declaration", "compile-error", "forbidden", "launch-failed", "fault",   "hang",
        "changed-input", "out-of-bounds",   "unwritten",     "wrong",     "imprecise",     "too-fast"};
    return names[verdict];
}

void implementation_reject(Implementation *implementation, KernelVerdict verdict, const char *format, ...)
{
    if (implementation->verdict != KERNEL_CORRECT)
        return;
    implementation->verdict = verdict;
    va_list values;
    va_start(values, format);
    vsnprintf(implementation->reason.message, sizeof implementation->reason.message, format, values);
    va_end(values);
}

// -cubin keeps the device code alone: host code in the file is never even assembled.
static int compile(char **cubin_path, Buffer *log, const SourceFile *files, const Testbed *testbed, Error *err)
{
    int capability = testbed->card.capability;
    char *flags = xformat("-cubin -arch=sm_%d%s -std=c++17 -lineinfo -Xptxas=-v -I. %s", capability,
                          capability == 90 ? "a" : "", files[0].name);
    Compilation job = {.cuda = true, .files = files, .flags = flags, .confined = testbed->confined};
    int status = toolchain_compile(cubin_path, log, &job, err);
    free(flags);
    return status;
}

int harness_build(char **out, const Testbed *testbed, Error *err)
{
    const SourceFile files[] = {{"harness.cu", kernel_harness_text},
                                {"backends/cuda/jit/element.h", kernel_element_text},
                                {"kernel_search/task/device/values.h", kernel_values_text},
                                {"kernel_search/task/device/tally.h", kernel_tally_text},
                                {"kernel_search/task/device/check.cuh", kernel_check_text},
                                {0}};
    Buffer log = {0};
    int status = compile(out, &log, files, testbed, err);
    if (status == 0 && !*out)
        status = fail(err, "nvcc cannot compile the judge's own kernels:\n%s", buffer_text(&log));
    buffer_free(&log);
    return status;
}

bool implementation_declare(Declaration *out, Implementation *implementation, const Task *task, const Testbed *testbed)
{
    Error why;
    if (declaration_resolve(out, implementation->source, task, testbed->card.processors, &why) == 0 &&
        (!implementation->cubin_path || cubin_check_launches(&implementation->cubin, out, &why) == 0))
        return true;
    implementation_reject(implementation, KERNEL_BAD_DECLARATION, "%s (at %s)", why.message,
                          task_sizes_text(task).text);
    return false;
}

static int compile_source(Implementation *c, const Task *task, const Knobs *knobs, const Testbed *testbed, Error *err)
{
    Buffer code = {0};
    declaration_append_code(&code, c->source, task, knobs);
    SourceFile files[1 + KERNEL_HEADER_COUNT + 1] = {{"kernel.cu", code.data}};
    memcpy(files + 1, kernel_headers, sizeof kernel_headers);
    int status = compile(&c->cubin_path, &c->compiler_log, files, testbed, err);
    buffer_free(&code);
    return status;
}

int implementation_build(Implementation *implementation, const Task *task, const Testbed *testbed, Error *err)
{
    Declaration declaration;
    Knobs knobs;
    Error why;
    if (implementation->library || !implementation_declare(&declaration, implementation, task, testbed))
        return 0;
    if (declaration_knobs(&knobs, implementation->source, err) < 0 ||
        compile_source(implementation, task, &knobs, testbed, err) < 0)
        return -1;
    if (!implementation->cubin_path) {
        implementation_reject(implementation, KERNEL_COMPILE_ERROR, "%s", buffer_text(&implementation->compiler_log));
        return 0;
    }
    if (file_read(&implementation->cubin, implementation->cubin_path, MAX_CUBIN_BYTES, err) < 0)
        return -1;
    if (cubin_check_contents(&implementation->cubin, &why) < 0)
        implementation_reject(implementation, KERNEL_FORBIDDEN, "%s", why.message);
    implementation_declare(&declaration, implementation, task, testbed);
    return 0;
}

void implementation_free(Implementation *implementation)
{
    free(implementation->source);
    free(implementation->cubin_path);
    buffer_free(&implementation->cubin);
    buffer_free(&implementation->compiler_log);
    buffer_free(&implementation->sanitizer_log);
    buffer_free(&implementation->profile);
    *implementation = (Implementation){0};
}
