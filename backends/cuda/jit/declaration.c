#include "backends/cuda/jit/declaration.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

enum { FORMAT_VERSION = 1, MAX_DEFINITIONS = 8 };
#define MAX_SCRATCH_BYTES ((int64_t)8 << 30)

typedef struct {
    const char *rest, *text; // the text is not ended by a NUL
    int size, number;
    char *directive; // what follows `//@`, or NULL for a line of code
} SourceLine;

// Start as {.rest = source}. A caller that stops early frees `directive`.
static bool line_next(SourceLine *line)
{
    free(line->directive);
    line->directive = NULL;
    if (!*line->rest)
        return false;
    const char *at = line->text = line->rest;
    line->size = (int)strcspn(at, "\n");
    line->rest += line->size + (at[line->size] == '\n');
    line->number++;
    if (scan_symbol(&at, "//@"))
        line->directive = xformat("%.*s", (int)strcspn(at, "\r\n"), at);
    return true;
}

static bool is_knob(const SourceLine *line, const char **at)
{
    char word[NAME_SIZE];
    *at = line->directive;
    return *at && scan_name(word, at) && strcmp(word, "tune") == 0;
}

static int read_knob(Knobs *knobs, const char *at, Error *err)
{
    if (knobs->count == MAX_KNOBS)
        return fail(err, "there are more than %d `tune` lines", MAX_KNOBS);
    Knob *knob = &knobs->items[knobs->count++];
    bool named = scan_name(knob->name, &at);
    for (char *end; named && knob->count < MAX_CHOICES; at = end) {
        int64_t value = strtoll(at, &end, 10);
        if (end == at || value < 0 || value > INT32_MAX)
            break;
        knob->choices[knob->count++] = value;
    }
    if (knob->count == 0 || at[strspn(at, " \t")])
        return fail(err, "write `tune NAME` and 1 to %d whole numbers, with spaces between", MAX_CHOICES);
    return 0;
}

int declaration_knobs(Knobs *out, const char *source, Error *err)
{
    *out = (Knobs){0};
    const char *at;
    for (SourceLine line = {.rest = source}; line_next(&line);) {
        if (is_knob(&line, &at) && read_knob(out, at, err) < 0) {
            free(line.directive);
            return fail_within(err, "line %d", line.number);
        }
    }
    return 0;
}

typedef struct {
    Declaration *out;
    const Task *task;
    Scope scope;
    int definitions;
    const char *at;
    Error *err;
} DirectiveReader;

static int find_map(const Declaration *declaration, const char *name)
{
    for (int i = 0; i < declaration->map_count; i++)
        if (strcmp(declaration->maps[i].name, name) == 0)
            return i;
    return -1;
}

static int check_unused(const DirectiveReader *r, const char *name)
{
    bool taken = scope_find(&r->scope, name) >= 0 || task_find_tensor(r->task, name) >= 0 ||
                 find_map(r->out, name) >= 0 || strcmp(name, "scratch") == 0;
    return taken ? fail(r->err, "the name '%s' is taken", name) : 0;
}

// Up to `most` values and the closing bracket.
static int read_numbers(int64_t *values, int most, int64_t low, int64_t high, const char *what, DirectiveReader *r)
{
    int count = 0;
    do {
        if (expression_scan(&values[count], &r->at, &r->scope, r->err) < 0)
            return fail_within(r->err, "%s", what);
        if (values[count] < low || values[count] > high)
            return fail(r->err, "%s is %lld; it must be from %lld to %lld", what, (long long)values[count],
                        (long long)low, (long long)high);
    } while (++count < most && scan_symbol(&r->at, ","));
    return scan_symbol(&r->at, ")") ? 0 : fail(r->err, "%s takes up to %d values, then ')'", what, most);
}

static int read_argument(Argument *out, DirectiveReader *r)
{
    char name[NAME_SIZE];
    const char *after = r->at;
    bool named = scan_name(name, &after);
    int memory = !named ? -1 : strcmp(name, "scratch") == 0 ? SCRATCH : task_find_tensor(r->task, name);
    int map = named ? find_map(r->out, name) : -1;
    if (named && memory < 0 && map < 0 && r->task->kind == TASK_MATMUL && strcmp(name, "other") == 0) {
        r->at = after; // a null pointer, so that one file can serve every ending
        return 0;
    }
    if (memory < 0 && map < 0)
        return expression_scan(&out->value, &r->at, &r->scope, r->err);
    *out = map < 0 ? (Argument){ARGUMENT_MEMORY, memory} : (Argument){ARGUMENT_MAP, map};
    r->at = after;
    return 0;
}

static int read_arguments(KernelLaunch *launch, DirectiveReader *r)
{
    do {
        if (launch->argument_count == MAX_ARGUMENTS)
            return fail(r->err, "there are more than %d arguments", MAX_ARGUMENTS);
        if (read_argument(&launch->arguments[launch->argument_count++], r) < 0)
            return fail_within(r->err, "argument %d is no tensor, map or scratch", launch->argument_count);
    } while (scan_symbol(&r->at, ","));
    return scan_symbol(&r->at, ")") ? 0 : fail(r->err, "expected ')' at '%.20s'", r->at);
}

static int read_launch_part(KernelLaunch *launch, const char *part, DirectiveReader *r)
{
    if (strcmp(part, "grid") == 0)
        return read_numbers(launch->shape.grid, 3, 1, INT32_MAX, part, r);
    if (strcmp(part, "block") == 0)
        return read_numbers(launch->shape.block, 3, 1, 1024, part, r);
    if (strcmp(part, "cluster") == 0)
        return read_numbers(launch->shape.cluster, 3, 1, 8, part, r);
    if (strcmp(part, "shared") == 0)
        return read_numbers(&launch->shape.shared_bytes, 1, 0, (int64_t)227 * 1024, part, r);
    if (strcmp(part, "args") == 0)
        return read_arguments(launch, r);
    return fail(r->err, "a launch has grid, block, cluster, shared and args, and no '%s'", part);
}

static int read_launch(DirectiveReader *r)
{
    if (r->out->launch_count == MAX_LAUNCHES)
        return fail(r->err, "there are more than %d launches", MAX_LAUNCHES);
    KernelLaunch *launch = &r->out->launches[r->out->launch_count++];
    *launch = (KernelLaunch){.shape = {.grid = {0, 1, 1}, .block = {0, 1, 1}, .cluster = {1, 1, 1}}};
    char part[NAME_SIZE];
    bool named = scan_name(launch->kernel, &r->at);
    while (named && scan_name(part, &r->at))
        if (!scan_symbol(&r->at, "(") ? fail(r->err, "expected '(' after %s", part) : read_launch_part(launch, part, r))
            return -1;
    if (!launch->shape.grid[0] || !launch->shape.block[0] || !launch->argument_count)
        return fail(r->err, "write `launch KERNEL grid(...) block(...) args(...)`");
    if (launch->shape.block[0] * launch->shape.block[1] * launch->shape.block[2] > 1024)
        return fail(r->err, "a block has at most 1024 threads");
    for (int i = 0; i < 3; i++)
        if (launch->shape.grid[i] % launch->shape.cluster[i])
            return fail(r->err, "a grid of %lld is no multiple of a cluster of %lld", (long long)launch->shape.grid[i],
                        (long long)launch->shape.cluster[i]);
    return 0;
}

static int read_map(DirectiveReader *r)
{
    TensorMap map = {.box = {1, 1}};
    char tensor[NAME_SIZE];
    if (r->out->map_count == MAX_MAPS)
        return fail(r->err, "there are more than %d maps", MAX_MAPS);
    if (!scan_name(map.name, &r->at) || !scan_symbol(&r->at, "of(") || !scan_name(tensor, &r->at) ||
        !scan_symbol(&r->at, ")") || !scan_symbol(&r->at, "box("))
        return fail(r->err, "write `map NAME of(TENSOR) box(ROWS, COLUMNS) swizzle(BYTES)`");
    if (check_unused(r, map.name) < 0 || read_numbers(map.box, 2, 1, 256, "box", r) < 0 ||
        (scan_symbol(&r->at, "swizzle(") && read_numbers(&map.swizzle, 1, 0, 128, "swizzle", r) < 0))
        return -1;
    map.tensor = task_find_tensor(r->task, tensor);
    if (map.tensor < 0)
        return fail(r->err, "the task has no tensor '%s'", tensor);
    const TaskTensor *t = &r->task->tensors[map.tensor];
    int64_t each = (int64_t)element_bytes(t->type), box_bytes = map.box[1] * each;
    if (t->cols * each % 16 || box_bytes % 16)
        return fail(r->err, "a map needs rows of a multiple of 16 bytes; %s has %lld, and the box %lld", tensor,
                    (long long)t->cols * each, (long long)box_bytes);
    if (map.swizzle % 32 || map.swizzle == 96 || (map.swizzle && box_bytes > map.swizzle))
        return fail(r->err, "swizzle is 0, or else 32, 64 or 128 and at least the box's row of %lld bytes",
                    (long long)box_bytes);
    r->out->maps[r->out->map_count++] = map;
    return 0;
}

static int read_definition(DirectiveReader *r)
{
    char name[NAME_SIZE];
    int64_t value;
    if (!scan_name(name, &r->at) || !scan_symbol(&r->at, "=") || r->definitions++ == MAX_DEFINITIONS)
        return fail(r->err, "write `let NAME = EXPRESSION`, at most %d times", MAX_DEFINITIONS);
    if (check_unused(r, name) < 0 || expression_scan(&value, &r->at, &r->scope, r->err) < 0)
        return -1;
    scope_add(&r->scope, name, value);
    return 0;
}

// The directives that take one expression.
static int read_value(const char *word, DirectiveReader *r)
{
    bool scratch = strcmp(word, "scratch") == 0, format = strcmp(word, "format") == 0;
    const char *text = r->at;
    int64_t value;
    if (!scratch && !format && strcmp(word, "require") != 0)
        return fail(r->err, "'%s' is not one of launch, map, scratch, let, tune, require and format", word);
    if (expression_scan(&value, &r->at, &r->scope, r->err) < 0)
        return -1;
    if (format)
        return value == FORMAT_VERSION ? 0 : fail(r->err, "this program reads format %d", FORMAT_VERSION);
    if (!scratch)
        return value ? 0 : fail(r->err, "the requirement%.200s does not hold", text);
    r->out->scratch_bytes = value;
    return value < 0 || value > MAX_SCRATCH_BYTES ? fail(r->err, "scratch is from 0 to 8 GiB") : 0;
}

static int read_directive(DirectiveReader *r)
{
    char word[NAME_SIZE] = "";
    scan_name(word, &r->at);
    if (strcmp(word, "tune") == 0)
        return 0;
    int status = strcmp(word, "launch") == 0 ? read_launch(r)
                 : strcmp(word, "map") == 0  ? read_map(r)
                 : strcmp(word, "let") == 0  ? read_definition(r)
                                             : read_value(word, r);
    return status == 0 && r->at[strspn(r->at, " \t")] ? fail(r->err, "unexpected '%.20s'", r->at) : status;
}

int declaration_resolve(Declaration *out, const char *source, const Task *task, int processors, Error *err)
{
    memset(out, 0, sizeof *out);
    DirectiveReader reader = {.out = out, .task = task, .scope = task->sizes, .err = err};
    Knobs knobs;
    if (declaration_knobs(&knobs, source, err) < 0)
        return -1;
    scope_add(&reader.scope, "SMS", processors);
    for (const Knob *knob = knobs.items; knob < knobs.items + knobs.count; knob++) {
        if (check_unused(&reader, knob->name) < 0)
            return fail_within(err, "tune");
        scope_add(&reader.scope, knob->name, knob->choices[0]);
    }
    for (SourceLine line = {.rest = source}; line_next(&line);) {
        reader.at = line.directive;
        if (line.directive && read_directive(&reader) < 0) {
            free(line.directive);
            return fail_within(err, "line %d", line.number);
        }
    }
    return out->launch_count ? 0 : fail(err, "there is no line `//@ launch KERNEL grid(...) block(...) args(...)`");
}

// Macros that the code never names, and empty lines at its end, are left out, so that more files share one cubin.
void declaration_append_code(Buffer *out, const char *source, const Task *task, const Knobs *knobs)
{
    Buffer code = {0};
    for (SourceLine line = {.rest = source}; line_next(&line);)
        buffer_printf(&code, "%.*s\n", line.directive ? 0 : line.size, line.text);
    while (code.size > 0 && code.data[code.size - 1] == '\n')
        buffer_resize(&code, code.size - 1);
    for (int i = 0; i < task->sizes.count; i++)
        if (task->ranges[i].step == 0 && strstr(buffer_text(&code), task->sizes.names[i]))
            buffer_printf(out, "#define %s %lld\n", task->sizes.names[i], (long long)task->sizes.values[i]);
    for (int i = 0; i < knobs->count; i++)
        if (strstr(buffer_text(&code), knobs->items[i].name))
            buffer_printf(out, "#define %s %lld\n", knobs->items[i].name, (long long)knobs->items[i].choices[0]);
    buffer_printf(out, "#line 1\n%s\n", buffer_text(&code));
    buffer_free(&code);
}

char *declaration_with_choices(const char *source, const Knobs *knobs, const int *chosen)
{
    Buffer out = {0};
    const Knob *knob = knobs->items;
    const char *at;
    for (SourceLine line = {.rest = source}; line_next(&line);) {
        if (!is_knob(&line, &at)) {
            buffer_printf(&out, "%.*s\n", line.size, line.text);
            continue;
        }
        buffer_printf(&out, "//@ tune %s", knob->name);
        for (int i = 0; i < knob->count; i++)
            buffer_printf(&out, " %lld", (long long)knob->choices[(i + *chosen) % knob->count]);
        buffer_putc(&out, '\n');
        knob++;
        chosen++;
    }
    return buffer_take(&out);
}
