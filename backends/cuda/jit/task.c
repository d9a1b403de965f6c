#include "backends/cuda/jit/task.h"

#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_ELEMENTS ((int64_t)1 << 34)

static const char *const endings[] = {"", ":add", ":relu2", ":relu2-backward"};

size_t element_bytes(ElementType type)
{
    return type == ELEMENT_F32 ? 4 : 2;
}

const char *element_name(ElementType type)
{
    return type == ELEMENT_F32 ? "f32" : type == ELEMENT_F16 ? "f16" : "bf16";
}

double element_tolerance(ElementType type)
{
    return type == ELEMENT_F32 ? 2e-5 : type == ELEMENT_F16 ? 2.2e-4 : 1.75e-3;
}

static void add_size(Task *task, const char *name, int64_t value, SizeRange range)
{
    task->ranges[task->sizes.count] = range;
    scope_add(&task->sizes, name, value);
}

static TaskTensor *add_tensor(Task *task, const char *name, ElementType type, const char *rows, const char *cols)
{
    TaskTensor *tensor = &task->tensors[task->tensor_count++];
    *tensor = (TaskTensor){.type = type, .tolerance = element_tolerance(type)};
    snprintf(tensor->name, sizeof tensor->name, "%s", name);
    snprintf(tensor->rows_formula, FORMULA_SIZE, "%s", rows);
    snprintf(tensor->cols_formula, FORMULA_SIZE, "%s", cols);
    return tensor;
}

static bool scan_sizes(int64_t *sizes, int count, const char **at)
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

// Rows that start on 16 bytes in the task's own shape do so in unseen shapes too.
static SizeRange range_of(int64_t size, bool is_row_length)
{
    return (SizeRange){is_row_length && size % 8 == 0 ? 8 : 1, size < 80 ? 160 : size < 320 ? 2 * size : 640};
}

bool task_name_matmul(char name[TASK_NAME_SIZE], const MatmulArgs *p)
{
    MatmulEnding ending = p->epilogue == EPILOGUE_RELU2            ? ENDING_RELU2
                          : p->epilogue == EPILOGUE_RELU2_BACKWARD ? ENDING_RELU2_BACKWARD
                          : p->add                                 ? ENDING_ADD
                                                                   : ENDING_NONE;
    snprintf(name, TASK_NAME_SIZE, "product:%lldx%lldx%lld:%c%c%s%s", (long long)p->m, (long long)p->n, (long long)p->k,
             p->a_transposed ? 't' : 'n', p->b_transposed ? 't' : 'n', p->c_fp32 ? ":f32out" : "", endings[ending]);
    return !p->a8.format && p->batch == 1 && p->scale == 1 && (!p->add || p->add_scale == 1) &&
           p->epilogue != EPILOGUE_HEADS;
}

static int open_matmul(Task *task, const char *at, Error *err)
{
    int64_t size[3];
    bool sized = scan_sizes(size, 3, &at), a_turned = false, b_turned = true;
    if (at[0] == ':' && strspn(at + 1, "nt") == 2) {
        a_turned = at[1] == 't';
        b_turned = at[2] == 't';
        at += 3;
    }
    ElementType type = scan_symbol(&at, ":f16") ? ELEMENT_F16 : ELEMENT_BF16;
    ElementType result = scan_symbol(&at, ":f32out") ? ELEMENT_F32 : type;
    size_t ending = 0;
    while (ending < COUNT_OF(endings) && strcmp(at, endings[ending]) != 0)
        ending++;
    if (!sized || ending == COUNT_OF(endings))
        return fail(err, "write " MATMUL_FORM ", in that order, with sizes from 1 to 16777216");
    if (ending >= ENDING_RELU2 && (result != ELEMENT_BF16 || size[1] % 8 || size[2] % 8 || a_turned))
        return fail(err, "%s needs bf16, nt or nn, and N and K that are multiples of 8", endings[ending] + 1);

    snprintf(task->name, sizeof task->name, "product:%lldx%lldx%lld:%c%c%s%s%s", (long long)size[0], (long long)size[1],
             (long long)size[2], a_turned ? 't' : 'n', b_turned ? 't' : 'n', type == ELEMENT_F16 ? ":f16" : "",
             result == ELEMENT_F32 ? ":f32out" : "", endings[ending]);
    add_size(task, "M", size[0], range_of(size[0], a_turned));
    add_size(task, "N", size[1], range_of(size[1], true));
    add_size(task, "K", size[2], range_of(size[2], true));
    add_size(task, "A_TRANSPOSED", a_turned, (SizeRange){0});
    add_size(task, "B_TRANSPOSED", b_turned, (SizeRange){0});
    add_size(task, "ENDING", (int64_t)ending, (SizeRange){0});
    add_size(task, "INPUT_F16", type == ELEMENT_F16, (SizeRange){0});
    add_size(task, "OUTPUT_F32", result == ELEMENT_F32, (SizeRange){0});
    add_tensor(task, "a", type, a_turned ? "K" : "M", a_turned ? "M" : "K");
    add_tensor(task, "b", type, b_turned ? "N" : "K", b_turned ? "K" : "N");
    if (ending == ENDING_ADD)
        add_tensor(task, "other", result, "M", "N")->exponent = 4; // as large as the sums, so that it matters
    if (ending == ENDING_RELU2_BACKWARD)
        add_tensor(task, "other", result, "M", "N")->positive = true;
    task->input_count = task->tensor_count;
    add_tensor(task, "c", result, "M", "N");
    snprintf(task->flops_formula, FORMULA_SIZE, "2*M*N*K");
    return 0;
}

static int open_attention(Task *task, const char *at, Error *err)
{
    int64_t size[4], window = 1 << 24;
    if (!scan_sizes(size, 4, &at) || (scan_symbol(&at, ":w") && !scan_sizes(&window, 1, &at)) || *at)
        return fail(err, "write " ATTENTION_FORM ": rows, heads, tokens in a row, and channels in a head");
    if (size[2] % 64 || size[3] % 16 || size[3] > 128)
        return fail(err, "S must be a multiple of 64, and D a multiple of 16 up to 128");
    window = window < size[2] ? window : size[2] - 1;
    snprintf(task->name, sizeof task->name, "attention:%lldx%lldx%lldx%lld:w%lld", (long long)size[0],
             (long long)size[1], (long long)size[2], (long long)size[3], (long long)window);
    task->kind = TASK_ATTENTION;
    add_size(task, "B", size[0], (SizeRange){1, 3});
    add_size(task, "H", size[1], (SizeRange){1, 5});
    add_size(task, "S", size[2], (SizeRange){64, size[2] < 320 ? 2 * size[2] : 640});
    add_size(task, "W", window, range_of(window, false));
    add_size(task, "HEAD_DIM", size[3], (SizeRange){0});
    add_tensor(task, "qkv", ELEMENT_BF16, "B*S", "3*H*HEAD_DIM")->exponent = 1; // scores spread, so a few keys lead
    task->input_count = 1;
    add_tensor(task, "out", ELEMENT_BF16, "B*S", "H*HEAD_DIM");
    add_tensor(task, "lse", ELEMENT_F32, "B*H", "S");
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
    int status = scan_symbol(&name, "product:") ? open_matmul(out, name, err)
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
