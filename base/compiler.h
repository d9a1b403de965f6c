// Runs a compiler on texts that are not trusted, in a folder of their own.
#pragma once

#include "base/process.h"

// What any confined program must be able to read in order to start.
#define LOADER_PATHS "/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache"

// The C compiler's real path, which the caller frees.
int compiler_find_cc(char **out, Error *err);
// Appends, for a cache's key, what tells this file of a toolchain from any that replaces it.
void compiler_append_identity(Buffer *out, const char *path);
// Writes one of the compiler's inputs, making the folders in its name.
int compiler_write_input(const char *dir, const char *name, const void *bytes, size_t size, Error *err);

typedef struct {
    char *const *argv; // starts with the compiler's real path
    const char *dir;
    bool confined; // to `dir`, the system's headers and libraries, and the compiler's own files
    bool cuda;     // the compiler is nvcc
    int cpu_seconds, deadline_seconds;
    size_t memory_bytes, file_bytes;
} CompilerRun;
// As process_run.
int compiler_run(Process *out, const CompilerRun *run, Error *err);
