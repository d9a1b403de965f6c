// Runs nvcc or the C compiler, confined, on texts that are not trusted. Results are kept in the cache.
#pragma once

#include "base/process.h"

enum { KERNEL_SOURCE_MAX_BYTES = 256 * 1024 };

typedef struct {
    const char *name, *text;
} SourceFile;

typedef struct {
    bool cuda;               // nvcc (AUTORESEARCH_NVCC, PATH or /usr/local/cuda), or else cc
    const SourceFile *files; // ends with {0}; nothing else can be read but the toolchain's own files
    const char *flags;       // separated by spaces, with the file to compile
    bool confined;
} Compilation;

// Reads a file as it was saved, giving UTF-8 with LF line ends, which the caller frees.
int toolchain_read_source(char **out, const char *path, Error *err);
// Appends what tells one nvcc from another; nothing if there is none.
void toolchain_append_nvcc(Buffer *out);
// Appends the compiler's messages to `log`. *result is the path of the result, which the caller frees, or NULL if the
// source is at fault. It fails only if the compiler could not be run. Threads may call this at once.
int toolchain_compile(char **result, Buffer *log, const Compilation *job, Error *err);
