// What a kernel must compute: named sizes, and row-major matrices whose shapes follow from them.
// A Task holds no pointers, so it can be copied, and sent to the worker, as it is.
#pragma once

#include "backends/cuda/jit/expression.h"
#include "backends/hardware.h"
#include "backends/kernels.h"
#include "base/random.h"
#include "kernel_search/task/device/values.h"

enum { MAX_TENSORS = 8, MAX_SIZES = 12, FORMULA_SIZE = 96, TASK_NAME_SIZE = 512, TASK_CONTENT_SIZE = 17 };

typedef enum { TASK_PRODUCT, TASK_ATTENTION, TASK_FOLDER } TaskKind;

// The order of the built-in tasks' sizes.
enum { PRODUCT_M, PRODUCT_N, PRODUCT_K, PRODUCT_A_TRANSPOSED, PRODUCT_B_TRANSPOSED, PRODUCT_ENDING };
enum { ATTENTION_B, ATTENTION_H, ATTENTION_S, ATTENTION_W, ATTENTION_D };
enum { PRODUCT_OTHER = 2 }; // among the tensors

typedef struct {
    char name[NAME_SIZE], rows_formula[FORMULA_SIZE], cols_formula[FORMULA_SIZE];
    ElementType type;
    int exponent, positive; // of an input: see value_at
    double tolerance;       // of an output: a relative RMS error that is accepted whatever the incumbent's is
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
} Task;

// product:MxNxK[:nt|nn|tn|tt][:f16][:f32out][:add|relu2|relu2-backward], attention:BxHxSxD[:wWINDOW], or a folder.
int task_open(Task *out, const char *name, Error *err);
// The name of the task that describes a product of the trainer, if one does.
bool task_name_product(char name[TASK_NAME_SIZE], const MatmulArgs *p);
// Works out the tensors' shapes, flops and bytes from the sizes.
int task_measure(Task *task, Error *err);
// The same task at other sizes, drawn at random.
int task_vary(Task *out, const Task *task, Random *random, Error *err);
int task_find_tensor(const Task *task, const char *name); // its index, or -1
// The least time that the card's peaks allow, or 0 if they are unknown.
double task_limit_seconds(const Task *task, const Hardware *card);
void task_append_sizes(Buffer *out, const Task *task); // "M=64 N=64 K=512"
// Everything that the writer of a kernel needs to know.
void task_describe(Buffer *out, const Task *task);

size_t element_bytes(ElementType type);
const char *element_name(ElementType type);
// The relative RMS error that rounding a result to this type comes to, or for fp32, a long sum in it.
double element_tolerance(ElementType type);
