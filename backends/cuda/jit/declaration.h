// A kernel file's `//@` lines, which declare its launches: the file has no host code that runs. See docs/kernels.md.
#pragma once

#include "backends/cuda/jit/driver.h"
#include "backends/cuda/jit/task.h"
#include "base/buffer.h"

enum { MAX_LAUNCHES = 4, MAX_ARGUMENTS = 20, MAX_MAPS = 8, MAX_KNOBS = 8, MAX_CHOICES = 8 };
enum { SCRATCH = MAX_TENSORS }; // the scratch memory's number, after the tensors'

// `//@ tune NAME A B C`: a macro, and the values to try. The first is its default.
typedef struct {
    char name[NAME_SIZE];
    int64_t choices[MAX_CHOICES];
    int count;
} Knob;

typedef struct {
    Knob items[MAX_KNOBS];
    int count;
} Knobs;

typedef struct {
    enum { ARGUMENT_NUMBER, ARGUMENT_MEMORY, ARGUMENT_MAP } kind;
    int64_t value; // the number, or which memory or map
} Argument;

typedef struct {
    char kernel[NAME_SIZE];
    LaunchShape shape;
    Argument arguments[MAX_ARGUMENTS];
    int argument_count;
} KernelLaunch;

typedef struct {
    char name[NAME_SIZE];
    int tensor;
    int64_t box[2], swizzle; // rows and columns; bytes
} TensorMap;

// The launches at one shape. It holds no pointers.
typedef struct {
    KernelLaunch launches[MAX_LAUNCHES];
    TensorMap maps[MAX_MAPS];
    int launch_count, map_count;
    int64_t scratch_bytes;
} Declaration;

// Messages name the line.
int declaration_knobs(Knobs *out, const char *source, Error *err);
int declaration_resolve(Declaration *out, const char *source, const Task *task, int processors, Error *err);
// The text to compile: the task's constants and the knobs as macros, then the source with its `//@` lines empty.
void declaration_append_code(Buffer *out, const char *source, const Task *task, const Knobs *knobs);
// The source with each knob's default changed to the choice of that index. The caller frees it.
char *declaration_with_choices(const char *source, const Knobs *knobs, const int *chosen);
