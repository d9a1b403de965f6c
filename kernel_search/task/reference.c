#include "kernel_search/task/reference.h"

#include "backends/cuda/jit/matmul_task.h"
#include "backends/fp8.h"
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

// Of the stored values.
static double sum_rms(const Task *task)
{
    return sqrt((double)task->sizes.values[MATMUL_K]) * input_rms(&task->tensors[0]) * input_rms(&task->tensors[1]);
}

static int draw_between(Random *random, int least, int most)
{
    return least + (int)random_below(random, (uint64_t)most - (uint64_t)least + 1);
}

// The units vary widely, but leave the sums of a size at which `other` or the threshold matters.
CallScales input_scales(const Task *task, uint64_t call_seed)
{
    const TaskTensor *a = task->tensors, *b = a + 1, *other = a + MATMUL_OTHER, *c = a + task->input_count;
    CallScales scales = {0};
    if (!a->scale)
        return scales;
    Random random = {input_seed(call_seed, a->scale)};
    int64_t ending = task->sizes.values[MATMUL_ENDING];
    int size = ending == ENDING_ADD     ? draw_between(&random, 1, 2)
               : ending == ENDING_RELU2 ? draw_between(&random, 0, 1) + (fabsf(task->threshold) > 1)
                                        : draw_between(&random, -24, 4); // the sums' RMS is about 2 to this power
    int of_b = draw_between(&random, -20, 0), of_a = size - of_b - (int)lround(log2(sum_rms(task)));
    // Only the reaches' product matters, for an FP8 result's unit. The smallest makes a few values saturate.
    scales.of[a->scale] = (Fp8Scale){ldexpf(1, of_a), ldexpf(1.25F, size + draw_between(&random, 1, 4))};
    scales.of[b->scale] = (Fp8Scale){ldexpf(1, of_b), 1};
    if (other->scale) {
        float unit = ldexpf(1, draw_between(&random, -8, 4));
        scales.of[other->scale] = (Fp8Scale){unit, 448 * unit};
    }
    if (c->scale) {
        void *tensors[MAX_TENSORS];
        for (int i = 0; i < MAX_TENSORS; i++)
            tensors[i] = &scales.of[i];
        MatmulArgs args = matmul_task_args(task, tensors);
        scales.of[c->scale] = fp8_result_scale(&args);
    }
    return scales;
}

// The most that rounding to the type changes a value, as a share of it. An FP8 result may be made from bf16.
static double rounding_of(ElementType type)
{
    return type == ELEMENT_F32 ? 0x1p-24 : type == ELEMENT_F16 ? 0x1p-11 : 0x1p-8;
}

// What the tensor cores may lose of a sum, as a share of its RMS.
static double sum_error_share(const Task *task)
{
    double k = (double)task->sizes.values[MATMUL_K];
    // They cut each partial sum towards 0, so their error grows with K and not with its root.
    double in_fp32 = (k + 512) * rounding_of(ELEMENT_F32);
    // In FP8 they cut each term to 2^-13 of the sum so far. This allows for 8 standard deviations in a sum that has
    // been at twice its RMS. No kernel may trust them with a longer sum than the trainer does.
    return in_fp32 + (element_is_fp8(task->tensors[0].type) ? 16 * sqrt(fmin(k, 4096) / 3) * 0x1p-13 : 0);
}

static double unit_of(const TaskTensor *tensor, const CallScales *scales)
{
    return tensor->scale ? scales->of[tensor->scale].unit : 1;
}

static MatmulCheck matmul_check(const Task *task, const void *const *tensors, uint64_t call_seed)
{
    const int64_t *size = task->sizes.values;
    const TaskTensor *a = task->tensors, *b = a + 1, *other = a + MATMUL_OTHER, *c = a + task->input_count;
    int64_t m = size[MATMUL_M], n = size[MATMUL_N], k = size[MATMUL_K];
    MatmulEnding ending = (MatmulEnding)size[MATMUL_ENDING];
    CallScales scales = input_scales(task, call_seed);
    double unit = unit_of(a, &scales) * unit_of(b, &scales), sum = unit * sum_rms(task);
    const double usual[] = {[ENDING_NONE] = sum,
                            [ENDING_ADD] = hypot(sum, input_rms(other)),
                            [ENDING_RELU2] = sqrt(1.5) * sum * sum,
                            [ENDING_RELU2_BACKWARD] = other->scale ? 0 : 2 * sqrt(2.0 / 3) * sum};
    // One unit in the last place; twice that where the sum may be rounded before it is multiplied.
    double rounding = (ending >= ENDING_RELU2 ? 4 : 2) * rounding_of(c->type);
    return (MatmulCheck){
        .a = tensors[0],
        .b = tensors[1],
        .other = task_find_tensor(task, "other") >= 0 ? tensors[MATMUL_OTHER] : NULL,
        .c = tensors[task->input_count],
        .m = m,
        .n = n,
        .k = k,
        .a_row_step = size[MATMUL_A_TRANSPOSED] ? 1 : k,
        .a_k_step = size[MATMUL_A_TRANSPOSED] ? m : 1,
        .b_col_step = size[MATMUL_B_TRANSPOSED] ? k : 1,
        .b_k_step = size[MATMUL_B_TRANSPOSED] ? 1 : n,
        .c_row_step = task->c_transposed ? 1 : n,
        .c_col_step = task->c_transposed ? m : 1,
        .a_type = (int)a->type,
        .b_type = (int)b->type,
        .other_type = (int)other->type,
        .c_type = (int)c->type,
        .ending = (int)ending,
        .unit = unit,
        .other_unit = unit_of(other, &scales),
        .c_unit = unit_of(c, &scales),
        .threshold = task->threshold,
        .sum_rms = sum,
        .usual = usual[ending],
        .rounding = rounding,
        .sum_error = sum_error_share(task) * sum + rounding * fabsf(task->threshold) +
                     (c->type == ELEMENT_F16 ? F16_SMALLEST_NORMAL : 0),
    };
}

CardCheck reference_card_check(const Task *task, const void *const *tensors, uint64_t call_seed)
{
    const int64_t *size = task->sizes.values;
    if (task->kind == TASK_MATMUL) {
        int64_t down = (size[MATMUL_M] + PATCH_ROWS - 1) / PATCH_ROWS;
        int64_t across = (size[MATMUL_N] + PATCH_COLS - 1) / PATCH_COLS;
        return (CardCheck){"harness_check_matmul", down * across * WARP_THREADS,
                           .arguments.matmul = matmul_check(task, tensors, call_seed)};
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
