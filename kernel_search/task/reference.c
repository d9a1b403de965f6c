#include "kernel_search/task/reference.h"

#include "base/memory.h"
#include "kernel_search/task/task_folder.h"

#include <stdlib.h>

#define F16_SMALLEST_NORMAL 0x1p-14 // a kernel may store anything less as 0
enum { FEW = 16 };                  // the mean size of fewer elements says little

uint64_t input_seed(uint64_t call_seed, int tensor)
{
    return random_next(&(Random){call_seed + (uint64_t)tensor});
}

double input_value(const Task *task, int tensor, uint64_t call_seed, int64_t index)
{
    const TaskTensor *t = &task->tensors[tensor];
    return value_at(input_seed(call_seed, tensor), index, (int)t->type, t->exponent, t->positive);
}

static double input_rms(const TaskTensor *input)
{
    return ldexp(sqrt(2.0 / 3), input->exponent);
}

// The most that rounding to the type changes a value, as a share of it.
static double rounding_of(ElementType type)
{
    return type == ELEMENT_F32 ? 0x1p-24 : type == ELEMENT_F16 ? 0x1p-11 : 0x1p-8;
}

static MatmulCheck matmul_check(const Task *task, const void *const *tensors)
{
    const int64_t *size = task->sizes.values;
    const TaskTensor *t = task->tensors;
    int64_t m = size[MATMUL_M], n = size[MATMUL_N], k = size[MATMUL_K];
    MatmulEnding ending = (MatmulEnding)size[MATMUL_ENDING];
    ElementType result = t[task->input_count].type;
    double sum = sqrt((double)k) * input_rms(&t[0]) * input_rms(&t[1]);
    const double usual[] = {[ENDING_NONE] = sum,
                            [ENDING_ADD] = hypot(sum, input_rms(&t[MATMUL_OTHER])),
                            [ENDING_RELU2] = sqrt(1.5) * sum * sum,
                            [ENDING_RELU2_BACKWARD] = 2 * sqrt(2.0 / 3) * sum};
    return (MatmulCheck){
        .a = tensors[0],
        .b = tensors[1],
        .other = task->input_count > MATMUL_OTHER ? tensors[MATMUL_OTHER] : NULL,
        .c = tensors[task->input_count],
        .m = m,
        .n = n,
        .k = k,
        .a_row_step = size[MATMUL_A_TRANSPOSED] ? 1 : k,
        .a_k_step = size[MATMUL_A_TRANSPOSED] ? m : 1,
        .b_col_step = size[MATMUL_B_TRANSPOSED] ? k : 1,
        .b_k_step = size[MATMUL_B_TRANSPOSED] ? 1 : n,
        .input_type = (int)t[0].type,
        .output_type = (int)result,
        .ending = (int)ending,
        .usual = usual[ending],
        // One unit in the last place; twice that where the sum may be rounded before it is multiplied.
        .rounding = (ending >= ENDING_RELU2 ? 4 : 2) * rounding_of(result),
        // Tensor cores cut each partial sum towards 0, so their error grows with K and not with its root.
        .sum_error =
            (double)(k + 512) * rounding_of(ELEMENT_F32) * sum + (result == ELEMENT_F16 ? F16_SMALLEST_NORMAL : 0),
    };
}

CardCheck reference_card_check(const Task *task, const void *const *tensors)
{
    const int64_t *size = task->sizes.values;
    if (task->kind == TASK_MATMUL) {
        int64_t down = (size[MATMUL_M] + PATCH_ROWS - 1) / PATCH_ROWS;
        int64_t across = (size[MATMUL_N] + PATCH_COLS - 1) / PATCH_COLS;
        return (CardCheck){"harness_check_matmul", down * across * WARP_THREADS,
                           .arguments.matmul = matmul_check(task, tensors)};
    }
    return (CardCheck){"harness_check_attention", size[ATTENTION_B] * size[ATTENTION_H] * size[ATTENTION_S],
                       .arguments.attention = {tensors[0], tensors[1], tensors[2], size[ATTENTION_H], size[ATTENTION_S],
                                               size[ATTENTION_W], size[ATTENTION_D], input_rms(task->tensors)}};
}

void tally_merge(ErrorTally *into, const ErrorTally *other)
{
    into->count += other->count;
    into->want_squares += other->want_squares;
    into->miss_squares += other->miss_squares;
    into->max_difference = fmax(into->max_difference, other->max_difference);
    if (other->relative.share > into->relative.share)
        into->relative = other->relative;
    if (other->unexplained.share > into->unexplained.share)
        into->unexplained = other->unexplained;
}

size_t reference_output_bytes(const TaskTensor *tensor)
{
    return ((size_t)(tensor->rows * tensor->cols) * element_bytes(tensor->type) + 7) / 8 * 8;
}

// A folder's formula is unknown here. An element is allowed for by the mean sizes in its own row and column, so that
// large values elsewhere in the tensor do not hide a fault among small ones.
static ErrorTally compare_tensor(const void *got, const double *want, const TaskTensor *t)
{
    double *rows = xcalloc((size_t)t->rows, sizeof *rows), *cols = xcalloc((size_t)t->cols, sizeof *cols);
    double count = (double)(t->rows * t->cols), mean = 1e-30, squares = 0;
    for (int64_t row = 0, at = 0; row < t->rows; row++) {
        for (int64_t col = 0; col < t->cols; col++, at++) {
            rows[row] += fabs(want[at]) / (double)t->cols;
            cols[col] += fabs(want[at]) / (double)t->rows;
            mean += fabs(want[at]) / count;
            squares += want[at] * want[at];
        }
    }
    double rms = fmax(sqrt(squares / count), 1e-30);
    double least = 64 * rounding_of(ELEMENT_F32) * rms + (t->type == ELEMENT_F16 ? F16_SMALLEST_NORMAL : 0);
    ErrorTally tally = {0};
    for (int64_t row = 0, at = 0; row < t->rows; row++) {
        for (int64_t col = 0; col < t->cols; col++, at++) {
            double nearby = (t->cols < FEW ? mean : rows[row]) * (t->rows < FEW ? 1 : cols[col] / mean);
            tally_add(&tally, at, stored_value(got, at, (int)t->type), want[at], rms,
                      16 * t->tolerance * (fabs(want[at]) + nearby) + least);
        }
    }
    free(rows);
    free(cols);
    return tally;
}

int reference_compare_folder(ErrorTally *tallies, const char *outputs, const Task *task, uint64_t seed,
                             const char *program, bool confined, Error *err)
{
    Buffer right = {0};
    int status = task_folder_run(&right, program, task, seed, confined, err);
    const double *want = (const double *)right.data;
    for (int i = task->input_count; status == 0 && i < task->tensor_count; i++) {
        const TaskTensor *t = &task->tensors[i];
        tallies[i] = compare_tensor(outputs, want, t);
        if (!isfinite(tallies[i].want_squares))
            status = fail(err, "reference.c gives a value of %s that is not finite", t->name);
        outputs += reference_output_bytes(t);
        want += t->rows * t->cols;
    }
    buffer_free(&right);
    return status;
}
