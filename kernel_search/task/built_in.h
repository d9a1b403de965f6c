// The Hopper device code that ships with the search.
#pragma once

#include "kernel_search/task/task.h"
#include "kernel_search/task/toolchain.h"

enum { KERNEL_HEADER_COUNT = 3 };

// What a kernel file may include. Archived kernels do, so whatever these offer must keep working.
extern const SourceFile kernel_headers[KERNEL_HEADER_COUNT];

// The kernel whose settings `--llm none` tries. Its `require` lines say whether it can do the task.
const char *kernel_built_in(const Task *task);
