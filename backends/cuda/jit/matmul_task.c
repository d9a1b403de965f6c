#include "backends/cuda/jit/matmul_task.h"

#include "base/memory.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_THRESHOLD 4 // a larger one would leave the judge little but zeros

static const char *const endings[] = {"", ":add", ":relu2", ":relu2-backward"};

// What a name says.
typedef struct {
    int64_t size[3];
    bool a_transposed, b_transposed, c_fp32, c_transposed;
    ElementType a;
    MatmulEnding ending;
    float threshold;
} MatmulForm;

static void spell(char name[TASK_NAME_SIZE], const MatmulForm *f)
{
    char threshold[32] = "";
    for (int digits = 1; f->threshold != strtof(threshold + 2, NULL) && digits <= 9; digits++)
        snprintf(threshold, sizeof threshold, ":t%.*g", digits, f->threshold);
    bool typed = f->a != ELEMENT_BF16;
    snprintf(name, TASK_NAME_SIZE, "product:%lldx%lldx%lld:%c%c%s%s%s%s%s%s", (long long)f->size[0],
             (long long)f->size[1], (long long)f->size[2], f->a_transposed ? 't' : 'n', f->b_transposed ? 't' : 'n',
             typed ? ":" : "", typed ? element_name(f->a) : "", f->c_fp32 ? ":f32out" : "",
             f->c_transposed ? ":tout" : "", endings[f->ending], threshold);
}

static bool scan_form(MatmulForm *f, const char *at)
{
    *f = (MatmulForm){.b_transposed = true};
    if (!task_scan_sizes(f->size, 3, &at))
        return false;
    if (at[0] == ':' && strspn(at + 1, "nt") == 2) {
        f->a_transposed = at[1] == 't';
        f->b_transposed = at[2] == 't';
        at += 3;
    }
    f->a = scan_symbol(&at, ":f16")    ? ELEMENT_F16
           : scan_symbol(&at, ":e4m3") ? ELEMENT_E4M3
           : scan_symbol(&at, ":e5m2") ? ELEMENT_E5M2
                                       : ELEMENT_BF16;
    f->c_fp32 = scan_symbol(&at, ":f32out");
    f->c_transposed = scan_symbol(&at, ":tout");
    if (scan_symbol(&at, ":relu2:t")) {
        char *end;
        f->ending = ENDING_RELU2;
        f->threshold = strtof(at, &end);
        return end > at && !*end;
    }
    while (f->ending < ENDING_RELU2_BACKWARD && strcmp(at, endings[f->ending]) != 0)
        f->ending++;
    return strcmp(at, endings[f->ending]) == 0;
}

// These are the kinds that MatmulArgs lists.
static int check_fp8_form(const MatmulForm *f, Error *err)
{
    if (f->size[0] % 16 || f->size[1] % 16 || f->size[2] % 16)
        return fail(err, "FP8 needs sizes that are multiples of 16");
    bool gradient = f->a_transposed && f->c_fp32 && f->ending == ENDING_ADD;
    bool layer = !f->a_transposed && !f->c_fp32 && !f->c_transposed &&
                 f->ending != (f->a == ELEMENT_E4M3 ? ENDING_RELU2_BACKWARD : ENDING_RELU2);
    if (!f->b_transposed || !(gradient || layer))
        return fail(err, "an FP8 matmul is nt:e4m3[:add|relu2], nt:e5m2[:add|relu2-backward], or a weight gradient, "
                         "tt:e4m3|e5m2:f32out[:tout]:add");
    return 0;
}

static int check_form(const MatmulForm *f, Error *err)
{
    if (!(fabsf(f->threshold) <= MAX_THRESHOLD))
        return fail(err, "a threshold is from -%d to %d", MAX_THRESHOLD, MAX_THRESHOLD);
    if (element_is_fp8(f->a))
        return check_fp8_form(f, err);
    if (f->c_transposed)
        return fail(err, "only an FP8 weight gradient takes tout");
    if (f->ending >= ENDING_RELU2 &&
        (f->a != ELEMENT_BF16 || f->c_fp32 || f->size[1] % 8 || f->size[2] % 8 || f->a_transposed))
        return fail(err, "%s needs bf16 or FP8, nt or nn, and N and K that are multiples of 8", endings[f->ending] + 1);
    return 0;
}

// Rows that start on 16 bytes in the task's own shape do so in unseen shapes too.
static void add_sizes(Task *task, const MatmulForm *f)
{
    bool fp8 = element_is_fp8(f->a);
    task_add_size(task, "M", f->size[0], task_range_of(f->size[0], fp8 ? 16 : f->a_transposed ? 8 : 1));
    task_add_size(task, "N", f->size[1], task_range_of(f->size[1], fp8 ? 16 : 8));
    task_add_size(task, "K", f->size[2], task_range_of(f->size[2], fp8 ? 16 : 8));
    task_add_size(task, "A_TRANSPOSED", f->a_transposed, (SizeRange){0});
    task_add_size(task, "B_TRANSPOSED", f->b_transposed, (SizeRange){0});
    task_add_size(task, "ENDING", f->ending, (SizeRange){0});
    if (fp8)
        task_add_size(task, "A_E5M2", f->a == ELEMENT_E5M2, (SizeRange){0});
    else
        task_add_size(task, "INPUT_F16", f->a == ELEMENT_F16, (SizeRange){0});
    task_add_size(task, "OUTPUT_F32", f->c_fp32, (SizeRange){0});
    if (task->in_place)
        task_add_size(task, "C_TRANSPOSED", f->c_transposed, (SizeRange){0});
    if (f->ending == ENDING_RELU2) {
        uint32_t bits;
        memcpy(&bits, &f->threshold, sizeof bits);
        task_add_size(task, "THRESHOLD_F32_BITS", bits, (SizeRange){0});
    }
}

// Gives its index, or 0 for a type that has no scale.
static int add_scale(Task *task, const char *name, ElementType scaled)
{
    if (!element_is_fp8(scaled))
        return 0;
    task_add_tensor(task, name, ELEMENT_F32, "1", "2")->is_scale = true;
    return task->tensor_count - 1;
}

// FP8 operands fill their range, so that sums in a narrow type overflow here as they would in training.
static int exponent_of(ElementType operand)
{
    return operand == ELEMENT_E4M3 ? 7 : operand == ELEMENT_E5M2 ? 12 : 0;
}

static void add_tensors(Task *task, const MatmulForm *f)
{
    bool fp8 = element_is_fp8(f->a);
    ElementType b = !fp8 ? f->a : f->a_transposed && f->a == ELEMENT_E4M3 ? ELEMENT_E5M2 : ELEMENT_E4M3;
    ElementType result = f->c_fp32 ? ELEMENT_F32 : fp8 && f->ending < ENDING_RELU2 ? ELEMENT_BF16 : f->a;
    const char *rows = f->c_transposed ? "N" : "M", *cols = f->c_transposed ? "M" : "N";
    TaskTensor *t = task->tensors;
    task_add_tensor(task, "a", f->a, f->a_transposed ? "K" : "M", f->a_transposed ? "M" : "K")->exponent =
        exponent_of(f->a);
    task_add_tensor(task, "b", b, f->b_transposed ? "N" : "K", f->b_transposed ? "K" : "N")->exponent = exponent_of(b);
    if (f->ending == ENDING_ADD)
        task_add_tensor(task, "other", result, rows, cols)->exponent = fp8 ? 0 : 4; // as large as the sums
    if (f->ending == ENDING_RELU2_BACKWARD)
        task_add_tensor(task, "other", b, rows, cols)->positive = true;
    t[0].scale = add_scale(task, "a_scale", f->a);
    t[1].scale = add_scale(task, "b_scale", b);
    if (f->ending == ENDING_RELU2_BACKWARD)
        t[MATMUL_OTHER].scale = add_scale(task, "other_scale", b);
    int c_scale = add_scale(task, "c_scale", result);
    task->input_count = task->tensor_count;
    task_add_tensor(task, "c", result, rows, cols)->scale = c_scale;
}

int matmul_task_open(Task *task, const char *at, Error *err)
{
    MatmulForm form;
    if (!scan_form(&form, at))
        return fail(err, "write " MATMUL_FORM ", in that order, with sizes from 1 to 16777216");
    if (check_form(&form, err) < 0)
        return -1;
    spell(task->name, &form);
    task->threshold = form.threshold;
    task->c_transposed = form.c_transposed;
    task->in_place = element_is_fp8(form.a) && form.a_transposed;
    add_sizes(task, &form);
    add_tensors(task, &form);
    snprintf(task->flops_formula, FORMULA_SIZE, "2*M*N*K");
    return 0;
}

bool matmul_task_name(char name[TASK_NAME_SIZE], const MatmulArgs *p)
{
    const ElementType types[] = {[FP8_NONE] = ELEMENT_BF16, [FP8_E4M3] = ELEMENT_E4M3, [FP8_E5M2] = ELEMENT_E5M2};
    MatmulEnding ending = p->epilogue == EPILOGUE_RELU2            ? ENDING_RELU2
                          : p->epilogue == EPILOGUE_RELU2_BACKWARD ? ENDING_RELU2_BACKWARD
                          : p->add                                 ? ENDING_ADD
                                                                   : ENDING_NONE;
    spell(name, &(MatmulForm){{p->m, p->n, p->k},
                              p->a_transposed,
                              p->b_transposed,
                              p->c_fp32,
                              p->c_transposed,
                              types[p->a8.format],
                              ending,
                              ending == ENDING_RELU2 ? p->threshold : 0});
    return p->batch == 1 && p->scale == 1 && (!p->add || p->add_scale == 1) && !p->formula_count &&
           (p->epilogue == EPILOGUE_NONE || ending >= ENDING_RELU2);
}

static Fp8 fp8_of(const TaskTensor *tensor, void *const *tensors)
{
    if (!tensor->scale)
        return (Fp8){0};
    return (Fp8){tensor->type == ELEMENT_E4M3 ? FP8_E4M3 : FP8_E5M2, tensors[tensor->scale]};
}

MatmulArgs matmul_task_args(const Task *task, void *const *tensors)
{
    const int64_t *size = task->sizes.values, ending = size[MATMUL_ENDING];
    const TaskTensor *t = task->tensors;
    const int c = task->input_count;
    return (MatmulArgs){.m = size[MATMUL_M],
                        .n = size[MATMUL_N],
                        .k = size[MATMUL_K],
                        .batch = 1,
                        .a = tensors[0],
                        .b = tensors[1],
                        .a_transposed = size[MATMUL_A_TRANSPOSED],
                        .b_transposed = size[MATMUL_B_TRANSPOSED],
                        .c = tensors[c],
                        .c_fp32 = t[c].type == ELEMENT_F32,
                        .add = ending == ENDING_ADD ? tensors[task->in_place ? c : MATMUL_OTHER] : NULL,
                        .scale = 1,
                        .add_scale = ending == ENDING_ADD,
                        .epilogue = ending == ENDING_RELU2            ? EPILOGUE_RELU2
                                    : ending == ENDING_RELU2_BACKWARD ? EPILOGUE_RELU2_BACKWARD
                                                                      : EPILOGUE_NONE,
                        .threshold = task->threshold,
                        .activated = ending == ENDING_RELU2_BACKWARD ? tensors[MATMUL_OTHER] : NULL,
                        .a8 = fp8_of(&t[0], tensors),
                        .b8 = fp8_of(&t[1], tensors),
                        .c8 = fp8_of(&t[c], tensors),
                        .activated8 = fp8_of(&t[MATMUL_OTHER], tensors),
                        .c_transposed = task->c_transposed};
}

static void place(DeviceAddress *out, const Task *task, int tensor, const void *values, Fp8 fp8)
{
    out[tensor] = (uintptr_t)values;
    if (task->tensors[tensor].scale)
        out[task->tensors[tensor].scale] = (uintptr_t)fp8.scale;
}

void matmul_task_addresses(DeviceAddress *out, const Task *task, const MatmulArgs *p)
{
    place(out, task, 0, p->a, p->a8);
    place(out, task, 1, p->b, p->b8);
    if (task_find_tensor(task, "other") >= 0)
        place(out, task, MATMUL_OTHER, p->add ? p->add : p->activated, p->activated8);
    place(out, task, task->input_count, p->c, p->c8);
}
