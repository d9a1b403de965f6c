// What a kernel must compute: named sizes, and row-major matrices whose shapes follow from them.
// A Task holds no pointers, so it can be copied, and sent to another process, as it is.
#pragma once

#include "backends/cuda/jit/element.h"
#include "backends/cuda/jit/expression.h"

#define MATMUL_FORM \
    "product:MxNxK[:nt|nn|tn|tt][:f16|e4m3|e5m2][:f32out][:tout][:add|relu2[:tTHRESHOLD]|relu2-backward]"
#define ATTENTION_FORM "attention:BxHxSxD[:wWINDOW]"

enum { MAX_TENSORS = 8, MAX_SIZES = 12, FORMULA_SIZE = 96, TASK_NAME_SIZE = 512, TASK_CONTENT_SIZE = 17 };

typedef enum { TASK_MATMUL, TASK_ATTENTION, TASK_FOLDER } TaskKind;

// The order of the built-in tasks' sizes.
enum { MATMUL_M, MATMUL_N, MATMUL_K, MATMUL_A_TRANSPOSED, MATMUL_B_TRANSPOSED, MATMUL_ENDING };
enum { ATTENTION_B, ATTENTION_H, ATTENTION_S, ATTENTION_W, ATTENTION_D };
enum { MATMUL_OTHER = 2 }; // among the tensors

typedef struct {
    char name[NAME_SIZE], rows_formula[FORMULA_SIZE], cols_formula[FORMULA_SIZE];
    ElementType type;
    int exponent, positive; // of an input: see value_at
    double tolerance;       // of an output: a relative RMS error that is accepted whatever the incumbent's is
    int scale;              // of an FP8 tensor: the input that holds its Fp8Scale
    bool is_scale;
    int64_t rows, cols;
} TaskTensor;

// Unseen shapes draw a size from the multiples of `step` up to `most`. With a step of 0 it is a constant of the task,
// which a kernel also gets as a macro.
typedef struct {
    int64_t step, most;
} SizeRange;

typedef struct {
    TaskKind kind;
    char name[TASK_NAME_SIZE];       // in its one canonical spelling; a folder's is its real path
    char content[TASK_CONTENT_SIZE]; // a folder's: a hash of its files
    Scope sizes;
    SizeRange ranges[MAX_SIZES];
    int input_count, tensor_count; // the inputs come first
    TaskTensor tensors[MAX_TENSORS];
    char flops_formula[FORMULA_SIZE];
    double flops, bytes;
    // Only a matmul has these.
    float threshold;   // of relu2
    bool c_transposed; // it and `other` are stored as [N,M]
    bool in_place;     // a kernel is always given c for `other`
} Task;

// Whether the name starts as one of those two forms does.
bool task_is_built_in(const char *name);
int task_open_built_in(Task *out, const char *name, Error *err);
// Works out the tensors' shapes, flops and bytes from the sizes.
int task_measure(Task *task, Error *err);
int task_find_tensor(const Task *task, const char *name); // its index, or -1

// For the makers of tasks.
void task_add_size(Task *task, const char *name, int64_t value, SizeRange range);
TaskTensor *task_add_tensor(Task *task, const char *name, ElementType type, const char *rows, const char *cols);
bool task_scan_sizes(int64_t *sizes, int count, const char **at); // "64x512"
// Unseen values of a size: multiples of `step`, if the size itself is one.
SizeRange task_range_of(int64_t size, int step);

bool element_is_fp8(ElementType type);
size_t element_bytes(ElementType type);
const char *element_name(ElementType type);
// The relative RMS error that rounding a result to this type comes to, or for fp32, a long sum in it. An FP8
// result's own rounding is not counted, and it may be made from bf16.
double element_tolerance(ElementType type);
