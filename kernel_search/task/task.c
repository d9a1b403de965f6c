#include "kernel_search/task/task.h"

#include "base/file.h"
#include "kernel_search/task/task_folder.h"

#include <stdio.h>
#include <string.h>

int task_open(Task *out, const char *name, Error *err)
{
    memset(out, 0, sizeof *out);
    int status;
    if (task_is_built_in(name))
        status = task_open_built_in(out, name, err);
    else if (path_is_dir(name))
        status = task_folder_read(out, name, err) < 0 ? -1 : task_measure(out, err);
    else
        status = fail(err, "a task is " MATMUL_FORM ", " ATTENTION_FORM ", or a folder with a task.json");
    return status < 0 ? fail_within(err, "task '%.200s'", name) : 0;
}

int task_vary(Task *out, const Task *task, Random *random, Error *err)
{
    *out = *task;
    for (int i = 0; i < task->sizes.count; i++) {
        SizeRange range = task->ranges[i];
        if (range.step == 0)
            continue;
        // Not the very smallest: the error of a handful of values says little.
        int64_t most = range.most / range.step, least = 1 + most / 16;
        out->sizes.values[i] = range.step * (least + (int64_t)random_below(random, (uint64_t)(most - least + 1)));
    }
    return task_measure(out, err);
}

double task_peak_flops(const Task *task, const Hardware *card)
{
    return card->peak_flops * (element_is_fp8(task->tensors[0].type) ? 2 : 1);
}

double task_limit_seconds(const Task *task, const Hardware *card)
{
    if (card->peak_flops <= 0 || card->peak_bytes_per_second <= 0)
        return 0;
    return fmax(task->flops / task_peak_flops(task, card), task->bytes / card->peak_bytes_per_second);
}

TaskSizesText task_sizes_text(const Task *task)
{
    TaskSizesText out = {""};
    for (int i = 0, used = 0; i < task->sizes.count; i++)
        if (task->ranges[i].step)
            used += snprintf(out.text + used, sizeof out.text - (size_t)used, "%s%s=%lld", used ? " " : "",
                             task->sizes.names[i], (long long)task->sizes.values[i]);
    return out;
}

static void describe_fp8(Buffer *out, const Task *task)
{
    buffer_puts(
        out, "An element of an FP8 tensor x stands for its stored value times x_scale[0], a power of two that is new\n"
             "at every call; x_scale[1] is not needed. The tensor cores' own FP8 sums keep only about 14 bits, which\n"
             "will do for as many terms as the incumbent trusts them with.\n");
    if (element_is_fp8(task->tensors[task->input_count].type))
        buffer_puts(
            out, "So store c[m,n] / c_scale[0], rounded to the nearest and saturated. It may be worked out in bf16.\n");
    if (task->in_place)
        buffer_puts(out,
                    "This adds in place: c starts with the values of other, and the argument other is c itself.\n");
}

static void describe_matmul(Buffer *out, const Task *task)
{
    const int64_t *size = task->sizes.values;
    const char *place = task->c_transposed ? "n,m" : "m,n";
    buffer_printf(out, "c[%s] = ", place);
    if (size[MATMUL_ENDING] == ENDING_ADD)
        buffer_printf(out, "s + other[%s]", place);
    else if (size[MATMUL_ENDING] == ENDING_RELU2 && task->threshold != 0)
        buffer_printf(out, "max(s - %.9g, 0)^2", task->threshold);
    else if (size[MATMUL_ENDING] == ENDING_RELU2)
        buffer_puts(out, "max(s, 0)^2");
    else
        buffer_puts(out, size[MATMUL_ENDING] == ENDING_NONE ? "s" : "s * 2 sqrt(other[m,n])");
    buffer_printf(out, ", where s is the sum over k of a[%s] b[%s], kept in fp32.\n",
                  size[MATMUL_A_TRANSPOSED] ? "k,m" : "m,k", size[MATMUL_B_TRANSPOSED] ? "n,k" : "k,n");
    if (element_is_fp8(task->tensors[0].type))
        describe_fp8(out, task);
}

static void describe_formula(Buffer *out, const Task *task)
{
    if (task->kind == TASK_MATMUL)
        describe_matmul(out, task);
    else if (task->kind == TASK_ATTENTION)
        buffer_puts(out, "Causal attention within each of B rows of S tokens. A row of qkv is H queries, H keys and H\n"
                         "values, each of HEAD_DIM channels. Token t sees keys max(0, t - W) to t, with scores\n"
                         "q.k / sqrt(HEAD_DIM). out is the softmax-weighted sum of the values, and lse[b H + h, t] is\n"
                         "the natural log of the sum of exp(score).\n");
    else
        task_folder_describe(out, task);
}

void task_describe(Buffer *out, const Task *task)
{
    buffer_printf(out, "Task %s\n", task->kind == TASK_FOLDER ? strrchr(task->name, '/') + 1 : task->name);
    describe_formula(out, task);
    for (int i = 0; i < task->tensor_count; i++) {
        const TaskTensor *t = &task->tensors[i];
        buffer_printf(out, "  %s %s: %s [%s, %s], row-major\n", i < task->input_count ? "input" : "output", t->name,
                      element_name(t->type), t->rows_formula, t->cols_formula);
    }
    for (int i = 0; i < task->sizes.count; i++) {
        buffer_printf(out, "  %s = %lld", task->sizes.names[i], (long long)task->sizes.values[i]);
        if (task->ranges[i].step)
            buffer_printf(out, " when timed; also checked at unseen multiples of %lld up to %lld\n",
                          (long long)task->ranges[i].step, (long long)task->ranges[i].most);
        else
            buffer_puts(out, ", a constant and a macro\n");
    }
}
