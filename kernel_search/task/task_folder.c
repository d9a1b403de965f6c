#include "kernel_search/task/task_folder.h"

#include "base/compiler.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "kernel_search/task/reference.h"
#include "kernel_search/task/toolchain.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TASK_VERSION = 1, MAX_SIZE = 1 << 30, MAX_REFERENCE_ELEMENTS = 1 << 25, REFERENCE_SECONDS = 60 };

extern const char kernel_reference_main_text[];

// A misspelt member would otherwise pass for a default. `known` has a space either side of each name.
static int check_members(const cJSON *object, const char *known, Error *err)
{
    for (const cJSON *member = cJSON_IsObject(object) ? object->child : NULL; member; member = member->next)
        if (!text_lists(known, member->string))
            return fail(err, "\"%.60s\" is not one of:%s", member->string, known);
    return 0;
}

static int read_name(char out[NAME_SIZE], const cJSON *item, const Task *task, Error *err)
{
    const char *given = json_string(item, "name", ""), *at = given;
    char name[NAME_SIZE];
    if (!scan_name(name, &at) || *at)
        return fail(err, "\"name\" is '%.60s'; it must be a C identifier of under %d characters", given, NAME_SIZE);
    if (scope_find(&task->sizes, name) >= 0 || task_find_tensor(task, name) >= 0 || strcmp(name, "scratch") == 0 ||
        strcmp(name, "SMS") == 0)
        return fail(err, "the name '%s' is taken", name);
    memcpy(out, name, strlen(name) + 1);
    return 0;
}

// A whole number or an expression; `fallback` if the member is missing.
static int read_formula(char out[FORMULA_SIZE], const cJSON *item, const char *key, const char *fallback, Error *err)
{
    int64_t number = json_count(item, key, (int64_t)1 << 53, -1);
    const char *text = json_get(item, key) ? json_string(item, key, NULL) : fallback;
    if (number >= 0)
        snprintf(out, FORMULA_SIZE, "%lld", (long long)number);
    else if (!text || snprintf(out, FORMULA_SIZE, "%s", text) >= FORMULA_SIZE)
        return fail(err, "\"%s\" must be a whole number, or an expression of under %d characters", key, FORMULA_SIZE);
    return 0;
}

static int read_size(Task *task, const cJSON *item, Error *err)
{
    char name[NAME_SIZE];
    if (task->sizes.count == MAX_SIZES)
        return fail(err, "there are more than %d sizes", MAX_SIZES);
    if (check_members(item, " name value step ", err) < 0 || read_name(name, item, task, err) < 0)
        return -1;
    int64_t value = json_count(item, "value", MAX_SIZE, 0);
    int64_t step = json_get(item, "step") ? json_count(item, "step", MAX_SIZE, -1) : 1;
    if (value < 1 || step < 0 || (step && value % step))
        return fail(err, "%s needs a \"value\" from 1 to 2^30, and a \"step\" that divides it or is 0", name);
    task->ranges[task->sizes.count] = (SizeRange){step, value < 4 * step ? 4 * step : value};
    scope_add(&task->sizes, name, value);
    return 0;
}

static int read_tensor(Task *task, const cJSON *item, Error *err)
{
    if (task->tensor_count == MAX_TENSORS)
        return fail(err, "there are more than %d tensors", MAX_TENSORS);
    TaskTensor *t = &task->tensors[task->tensor_count];
    if (check_members(item, " name type rows cols scale positive tolerance ", err) < 0 ||
        read_name(t->name, item, task, err) < 0)
        return -1;
    const char *type = json_string(item, "type", "");
    while (t->type < ELEMENT_F32 && strcmp(type, element_name(t->type)) != 0)
        t->type++;
    if (strcmp(type, element_name(t->type)) != 0)
        return fail(err, "%s: \"type\" is '%.20s'; use bf16, f16 or f32", t->name, type);
    if (read_formula(t->rows_formula, item, "rows", "1", err) < 0 ||
        read_formula(t->cols_formula, item, "cols", NULL, err) < 0)
        return fail_within(err, "%s", t->name);
    double scale = json_get(item, "scale") ? json_number(item, "scale", 0) : 1;
    t->positive = json_bool(item, "positive", false);
    t->tolerance = json_get(item, "tolerance") ? json_number(item, "tolerance", 0) : element_tolerance(t->type);
    if (frexp(scale, &t->exponent) != 0.5 || abs(--t->exponent) > 8)
        return fail(err, "%s: \"scale\" must be a power of two from 1/256 to 256", t->name);
    if (t->tolerance <= 0 || t->tolerance > 0.02)
        return fail(err, "%s: \"tolerance\" must be above 0 and at most 0.02", t->name);
    task->tensor_count++;
    return 0;
}

static int read_list(Task *task, const cJSON *json, const char *key, int (*read)(Task *, const cJSON *, Error *),
                     Error *err)
{
    const cJSON *list = json_get(json, key);
    if (!cJSON_IsArray(list) || !list->child)
        return fail(err, "\"%s\" must be a list of at least one object", key);
    for (const cJSON *item = list->child; item; item = item->next)
        if (read(task, item, err) < 0)
            return fail_within(err, "%s", key);
    return 0;
}

static int read_members(Task *task, const cJSON *json, Error *err)
{
    if (json_number(json, "version", 0) != TASK_VERSION)
        return fail(err, "\"version\" must be %d", TASK_VERSION);
    if (check_members(json, " version sizes inputs outputs flops ", err) < 0 ||
        read_list(task, json, "sizes", read_size, err) < 0 || read_list(task, json, "inputs", read_tensor, err) < 0)
        return -1;
    task->input_count = task->tensor_count;
    if (read_list(task, json, "outputs", read_tensor, err) < 0 ||
        read_formula(task->flops_formula, json, "flops", "0", err) < 0 || task_measure(task, err) < 0)
        return -1;
    int64_t elements = 0;
    for (int i = 0; i < task->tensor_count; i++)
        elements += task->tensors[i].rows * task->tensors[i].cols;
    if (elements > MAX_REFERENCE_ELEMENTS)
        return fail(err, "the tensors have %lld elements; the reference runs for every call, so the limit is 2^25",
                    (long long)elements);
    return 0;
}

static int read_member_file(char **text, const Task *task, const char *name, Error *err)
{
    char *path = xformat("%s/%s", task->name, name);
    int status = toolchain_read_source(text, path, err);
    free(path);
    return status;
}

void task_folder_hash(char out[TASK_CONTENT_SIZE], const char *folder)
{
    static const char *const names[] = {"task.json", "reference.c", "baseline.cu"};
    Buffer all = {0};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char *path = xformat("%s/%s", folder, names[i]), *text = NULL;
        bool read = toolchain_read_source(&text, path, &(Error){0}) == 0;
        buffer_printf(&all, "%zu %s", read ? strlen(text) : 0, read ? text : "");
        free(text);
        free(path);
    }
    snprintf(out, TASK_CONTENT_SIZE, "%.16s", sha256_of(all.data, all.size).hex);
    buffer_free(&all);
}

int task_folder_read(Task *out, const char *folder, Error *err)
{
    char *path = realpath(folder, NULL), *text = NULL, *reference = NULL;
    cJSON *json = NULL;
    int status = 0;
    out->kind = TASK_FOLDER;
    if (!path || snprintf(out->name, sizeof out->name, "%s", path) >= TASK_NAME_SIZE)
        status = fail(err, "the folder's full path must be under %d bytes", TASK_NAME_SIZE);
    else if (read_member_file(&text, out, "task.json", err) < 0 ||
             read_member_file(&reference, out, "reference.c", err) < 0)
        status = -1;
    else if (json_parse(&json, text, strlen(text), err) < 0 || read_members(out, json, err) < 0)
        status = fail_within(err, "task.json");
    else
        task_folder_hash(out->content, out->name);
    cJSON_Delete(json);
    free(reference);
    free(text);
    free(path);
    return status;
}

void task_folder_describe(Buffer *out, const Task *task)
{
    char *text = NULL;
    Error err;
    buffer_printf(out, "It is defined by this C, which gets the sizes, inputs and outputs in the order below.\n%s\n",
                  read_member_file(&text, task, "reference.c", &err) < 0 ? err.message : text);
    free(text);
}

int task_folder_build(char **program, const Task *task, bool confined, Error *err)
{
    char *text = NULL;
    if (read_member_file(&text, task, "reference.c", err) < 0)
        return -1;
    const SourceFile files[] = {{"reference.c", text}, {"main.c", kernel_reference_main_text}, {0}};
    Compilation job = {.files = files, .flags = "-O2 main.c -lm", .confined = confined};
    Buffer log = {0};
    int status = toolchain_compile(program, &log, &job, err);
    if (status == 0 && !*program)
        status = fail(err, "%s/reference.c does not compile:\n%s", task->name, buffer_text(&log));
    buffer_free(&log);
    free(text);
    return status;
}

// In the form that kernel_search/task/device/reference_main.c.in reads. Returns the bytes of the outputs.
static size_t write_inputs(Buffer *out, const Task *task, uint64_t seed)
{
    int64_t counts[] = {task->sizes.count, task->input_count, task->tensor_count};
    size_t output_bytes = 0;
    buffer_append(out, counts, sizeof counts);
    buffer_append(out, task->sizes.values, (size_t)task->sizes.count * sizeof(int64_t));
    for (int i = 0; i < task->tensor_count; i++) {
        int64_t count = task->tensors[i].rows * task->tensors[i].cols;
        buffer_append(out, &count, sizeof count);
        output_bytes += i < task->input_count ? 0 : (size_t)count * sizeof(double);
        for (int64_t at = 0; i < task->input_count && at < count; at++)
            buffer_append(out, &(double){input_value(task, i, seed, at)}, sizeof(double));
    }
    return output_bytes;
}

int task_folder_run(Buffer *outputs, const char *program, const Task *task, uint64_t seed, bool confined, Error *err)
{
    Buffer inputs = {0};
    size_t expected = write_inputs(&inputs, task, seed);
    Confinement confinement = {.readable = (const char *const[]){program, LOADER_PATHS, NULL},
                               .cpu_seconds = REFERENCE_SECONDS,
                               .memory_bytes = (size_t)4 << 30};
    ProcessOptions options = {.argv = (char *[]){(char *)program, NULL},
                              .environment = ENV_EMPTY,
                              .input = inputs.data,
                              .input_size = inputs.size,
                              .max_output_bytes = expected + (1 << 20),
                              .timeout_seconds = 10 * REFERENCE_SECONDS,
                              .confinement = confined ? &confinement : NULL};
    Process process;
    int status = process_run(&process, &options, err) < 0 ? -1 : process_check(&process, "reference.c", err);
    if (status == 0 && process.out.size != expected)
        status = fail(err, "reference.c must return, and print only to standard error");
    if (status == 0)
        buffer_append(outputs, process.out.data, expected);
    process_free(&process);
    buffer_free(&inputs);
    return status;
}
