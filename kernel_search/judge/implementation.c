#include "kernel_search/judge/contestant.h"

#include "base/file.h"
#include "base/memory.h"
#include "kernel_search/judge/cubin.h"
#include "kernel_search/task/built_in.h"
#include "kernel_search/task/toolchain.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_CUBIN_BYTES = 64 << 20 };

extern const char kernel_values_text[], kernel_tally_text[], kernel_check_text[], kernel_harness_text[];

const char *kernel_verdict_name(KernelVerdict verdict)
{
    static const char *const names[] = {
        "correct",       "bad-declaration", "compile-error", "forbidden", "launch-failed", "fault",   "hang",
        "changed-input", "out-of-bounds",   "unwritten",     "wrong",     "imprecise",     "too-fast"};
    return names[verdict];
}

void contestant_reject(Contestant *contestant, KernelVerdict verdict, const char *format, ...)
{
    if (contestant->verdict != KERNEL_CORRECT)
        return;
    contestant->verdict = verdict;
    va_list values;
    va_start(values, format);
    vsnprintf(contestant->reason.message, sizeof contestant->reason.message, format, values);
    va_end(values);
}

// -cubin keeps the device code alone: host code in the file is never even assembled.
static int compile(char **cubin_path, Buffer *log, const SourceFile *files, const Venue *venue, Error *err)
{
    int capability = venue->card.capability;
    char *flags = xformat("-cubin -arch=sm_%d%s -std=c++17 -lineinfo -Xptxas=-v -I. %s", capability,
                          capability == 90 ? "a" : "", files[0].name);
    Compilation job = {.cuda = true, .files = files, .flags = flags, .confined = venue->confined};
    int status = toolchain_compile(cubin_path, log, &job, err);
    free(flags);
    return status;
}

int harness_build(char **out, const Venue *venue, Error *err)
{
    const SourceFile files[] = {{"harness.cu", kernel_harness_text},
                                {"kernel_search/task/device/values.h", kernel_values_text},
                                {"kernel_search/task/device/tally.h", kernel_tally_text},
                                {"kernel_search/task/device/check.cuh", kernel_check_text},
                                {0}};
    Buffer log = {0};
    int status = compile(out, &log, files, venue, err);
    if (status == 0 && !*out)
        status = fail(err, "nvcc cannot compile the judge's own kernels:\n%s", buffer_text(&log));
    buffer_free(&log);
    return status;
}

bool contestant_declare(Declaration *out, Contestant *contestant, const Task *task, const Venue *venue)
{
    Error why;
    if (declaration_resolve(out, contestant->source, task, venue->card.processors, &why) == 0 &&
        (!contestant->cubin_path || cubin_check_launches(&contestant->cubin, out, &why) == 0))
        return true;
    Buffer sizes = {0};
    task_append_sizes(&sizes, task);
    contestant_reject(contestant, KERNEL_BAD_DECLARATION, "%s (at %s)", why.message, buffer_text(&sizes));
    buffer_free(&sizes);
    return false;
}

static int compile_source(Contestant *c, const Task *task, const Knobs *knobs, const Venue *venue, Error *err)
{
    Buffer code = {0};
    declaration_append_code(&code, c->source, task, knobs);
    SourceFile files[1 + KERNEL_HEADER_COUNT + 1] = {{"kernel.cu", code.data}};
    memcpy(files + 1, kernel_headers, sizeof kernel_headers);
    int status = compile(&c->cubin_path, &c->compiler_log, files, venue, err);
    buffer_free(&code);
    return status;
}

int contestant_build(Contestant *contestant, const Task *task, const Venue *venue, Error *err)
{
    Declaration declaration;
    Knobs knobs;
    Error why;
    if (contestant->library || !contestant_declare(&declaration, contestant, task, venue))
        return 0;
    if (declaration_knobs(&knobs, contestant->source, err) < 0 ||
        compile_source(contestant, task, &knobs, venue, err) < 0)
        return -1;
    if (!contestant->cubin_path) {
        contestant_reject(contestant, KERNEL_COMPILE_ERROR, "%s", buffer_text(&contestant->compiler_log));
        return 0;
    }
    if (file_read(&contestant->cubin, contestant->cubin_path, MAX_CUBIN_BYTES, err) < 0)
        return -1;
    if (cubin_check_contents(&contestant->cubin, &why) < 0)
        contestant_reject(contestant, KERNEL_FORBIDDEN, "%s", why.message);
    contestant_declare(&declaration, contestant, task, venue);
    return 0;
}

void contestant_free(Contestant *contestant)
{
    free(contestant->source);
    free(contestant->cubin_path);
    buffer_free(&contestant->cubin);
    buffer_free(&contestant->compiler_log);
    buffer_free(&contestant->sanitizer_log);
    buffer_free(&contestant->profile);
    *contestant = (Contestant){0};
}
