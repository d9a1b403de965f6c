#include "backends/cuda/jit/task.h"

#include "backends/cuda/jit/matmul_task.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_ELEMENTS ((int64_t)1 << 34)

bool element_is_fp8(ElementType type)
{
    return type == ELEMENT_E4M3 || type == ELEMENT_E5M2;
}

size_t element_bytes(ElementType type)
{
    return type == ELEMENT_F32 ? 4 : element_is_fp8(type) ? 1 : 2;
}

const char *element_name(ElementType type)
{
    static const char *const names[] = {"bf16", "f16", "f32", "e4m3", "e5m2"};
    return names[type];
}

double element_tolerance(ElementType type)
{
    return type == ELEMENT_F32 ? 2e-5 : type == ELEMENT_F16 ? 2.2e-4 : 1.75e-3;
}

void task_add_size(Task *task, const char *name, int64_t value, SizeRange range)
{
    task->ranges[task->sizes.count] = range;
    scope_add(&task->sizes, name, value);
}

TaskTensor *task_add_tensor(Task *task, const char *name, ElementType type, const char *rows, const char *cols)
{
    TaskTensor *tensor = &task->tensors[task->tensor_count++];
    *tensor = (TaskTensor){.type = type, .tolerance = element_tolerance(type)};
    snprintf(tensor->name, sizeof tensor->name, "%s", name);
    snprintf(tensor->rows_formula, FORMULA_SIZE, "%s", rows);
    snprintf(tensor->cols_formula, FORMULA_SIZE, "%s", cols);
    return tensor;
}

bool task_scan_sizes(int64_t *sizes, int count, const char **at)
{
    for (int i = 0; i < count; i++) {
        char *end;
        if (i > 0 && !scan_symbol(at, "x"))
            return false;
        sizes[i] = strtoll(*at, &end, 10);
        if (sizes[i] < 1 || sizes[i] > 1 << 24)
            return false;
        *at = end;
    }
    return true;
}

SizeRange task_range_of(int64_t size, int step)
{
    return (SizeRange){size % step == 0 ? step : 1, size < 80 ? 160 : size < 320 ? 2 * size : 640};
}

static int open_attention(Task *task, const char *at, Error *err)
{
    int64_t size[4], window = 1 << 24;
    if (!task_scan_sizes(size, 4, &at) || (scan_symbol(&at, ":w") && !task_scan_sizes(&window, 1, &at)) || *at)
        return fail(err, "write " ATTENTION_FORM ": rows, heads, tokens in a row, and channels in a head");
    if (size[2] % 64 || size[3] % 16 || size[3] > 128)
        return fail(err, "S must be a multiple of 64, and D a multiple of 16 up to 128");
    window = window < size[2] ? window : size[2] - 1;
    snprintf(task->name, sizeof task->name, "attention:%lldx%lldx%lldx%lld:w%lld", (long long)size[0],
             (long long)size[1], (long long)size[2], (long long)size[3], (long long)window);
    task->kind = TASK_ATTENTION;
    task_add_size(task, "B", size[0], (SizeRange){1, 3});
    task_add_size(task, "H", size[1], (SizeRange){1, 5});
    task_add_size(task, "S", size[2], (SizeRange){64, size[2] < 320 ? 2 * size[2] : 640});
    task_add_size(task, "W", window, task_range_of(window, 1));
    task_add_size(task, "HEAD_DIM", size[3], (SizeRange){0});
    task_add_tensor(task, "qkv", ELEMENT_BF16, "B*S", "3*H*HEAD_DIM")->exponent =
        1; // scores spread, so a few keys lead
    task->input_count = 1;
    task_add_tensor(task, "out", ELEMENT_BF16, "B*S", "H*HEAD_DIM");
    task_add_tensor(task, "lse", ELEMENT_F32, "B*H", "S");
    snprintf(task->flops_formula, FORMULA_SIZE, "2*B*H*HEAD_DIM*min(W+1,S)*(2*S-min(W,S-1))");
    return 0;
}

bool task_is_built_in(const char *name)
{
    return scan_symbol(&name, "product:") || scan_symbol(&name, "attention:");
}

int task_open_built_in(Task *out, const char *name, Error *err)
{
    memset(out, 0, sizeof *out);
    int status = scan_symbol(&name, "product:") ? matmul_task_open(out, name, err)
                 : scan_symbol(&name, "attention:")
                     ? open_attention(out, name, err)
                     : fail(err, "a built-in task is " MATMUL_FORM " or " ATTENTION_FORM);
    return status < 0 ? -1 : task_measure(out, err);
}

int task_measure(Task *task, Error *err)
{
    task->bytes = 0;
    for (TaskTensor *t = task->tensors; t < task->tensors + task->tensor_count; t++) {
        if (expression_value(&t->rows, t->rows_formula, &task->sizes, err) < 0 ||
            expression_value(&t->cols, t->cols_formula, &task->sizes, err) < 0)
            return fail_within(err, "the shape of %s", t->name);
        if (t->rows < 1 || t->cols < 1 || t->rows > MAX_ELEMENTS / t->cols)
            return fail(err, "%s is %lld x %lld; a tensor has from 1 to 2^34 elements", t->name, (long long)t->rows,
                        (long long)t->cols);
        task->bytes += (double)(t->rows * t->cols) * (double)element_bytes(t->type);
    }
    int64_t flops;
    if (expression_value(&flops, task->flops_formula, &task->sizes, err) < 0)
        return fail_within(err, "flops");
    task->flops = (double)flops;
    return 0;
}

int task_find_tensor(const Task *task, const char *name)
{
    for (int i = 0; i < task->tensor_count; i++)
        if (strcmp(task->tensors[i].name, name) == 0)
            return i;
    return -1;
}
