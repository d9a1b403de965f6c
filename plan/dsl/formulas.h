// Formulas. What stands before OPS_DEFINITIONS makes their spelling work, and is no part of the reference.
#ifndef FORMULA_AT

typedef struct {
    const char *name;
    Tensor tensor;
    Param param;
    Schedule schedule;
    double number;
    bool is_number, is_tiled;
} FormulaOperand;

typedef struct {
    const char *text;     // NULL for no formula
    const char *spelling; // of the call's arguments, which names the operands
    const char *file;
    int line;
    FormulaOperand operands[16];
} Formula;

FormulaOperand operand_of_tensor(Tensor tensor);
FormulaOperand operand_of_param(Param param);
FormulaOperand operand_of_schedule(Schedule schedule);
FormulaOperand operand_of_number(double number);
FormulaOperand operand_of_operand(FormulaOperand operand);
FormulaOperand operand_named(const char *name, FormulaOperand operand);
FormulaOperand operand_tiled(Param param);

// clang-format off
#define OPERAND_OF(x) _Generic(x, Tensor: operand_of_tensor, Param: operand_of_param, Schedule: operand_of_schedule, \
                               FormulaOperand: operand_of_operand, default: operand_of_number)(x)
#define FOUR_OPERANDS(a, b, c, d) OPERAND_OF(a), OPERAND_OF(b), OPERAND_OF(c), OPERAND_OF(d)
#define FORMULA_PADDED(spelling, text, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, ...) \
    ((Formula){text, spelling, __FILE__, __LINE__,                                          \
               {FOUR_OPERANDS(a, b, c, d), FOUR_OPERANDS(e, f, g, h), FOUR_OPERANDS(i, j, k, l), FOUR_OPERANDS(m, n, o, p)}})
#define FORMULA_AT(spelling, ...) FORMULA_PADDED(spelling, __VA_ARGS__, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)
// clang-format on
#define formula(...) FORMULA_AT(#__VA_ARGS__, __VA_ARGS__)
#define compute(m, ...) compute_formula(m, FORMULA_AT(#__VA_ARGS__, __VA_ARGS__))
#define named(name, ...) operand_named(name, OPERAND_OF((__VA_ARGS__)))
#define tiled(...) operand_tiled(__VA_ARGS__)

#endif
#ifndef OPS_DEFINITIONS

// ---- Formulas: any arithmetic, channel by channel. They are compiled, and their gradients derived. ----

// formula(text, operands...) makes a Formula for an option that takes one, which adds names of its own and runs it
// fused:
//   f.activation_formula = formula("square(relu(x - t))", t);
// compute(m, text, operands...) gives a Tensor as wide as its widest operand, which cannot be gates(), in one pass:
//   x = compute(m, "x + a * prev(h, 1) + b * prev(h, 2)", x, h, a, b);
// Pass all that the text names: up to 16 operands, each a Tensor, scalar(), vector(), Schedule or number, and named
// after its C variable (s->x0 is x0). Name any other with named("w", w[i]). One with n values that is narrower than the
// result gives one to each of n equal groups of channels, such as heads; tiled(v) repeats a vector instead.
// The text is statements, then the result:  "t = x - mean(x); t / rms(t)". It has C's + - * / < <= > >= == != && || !
// ?: and ^ for a power, and:
//   exp expm1 log log1p sqrt rsqrt square tanh sigmoid erf sin cos abs sign floor round relu silu gelu softplus
//   where(c,a,b) min(a,b) max(a,b) pow(a,b) clamp(a,low,high) lerp(a,b,t) stop_gradient(a)
//   sum mean amax rms norm softmax logsumexp: over a token's channels, or with (a, n) over each of n groups
//   prev(a, k): a as it was k tokens earlier, or 0 before the row's start;  position() channel() width()
//   mask(p): 0 with chance p, else 1 / (1 - p), so dropout is "x * mask(0.1)";  noise(): normal(1). In scoring they are
//   1 and 0. mask(p, n) and noise(n) draw once for each of n groups.
Tensor compute_formula(Model *m, Formula formula);

#else

#include "own_suffix.h"

FormulaOperand operand_of_tensor(Tensor tensor)
{
    return (FormulaOperand){.tensor = tensor};
}

FormulaOperand operand_of_param(Param param)
{
    return (FormulaOperand){.param = param};
}

FormulaOperand operand_of_schedule(Schedule schedule)
{
    return schedule.id ? (FormulaOperand){.schedule = schedule} : operand_of_number(1);
}

FormulaOperand operand_of_number(double number)
{
    return (FormulaOperand){.number = number, .is_number = true};
}

FormulaOperand operand_of_operand(FormulaOperand operand)
{
    return operand;
}

FormulaOperand operand_named(const char *name, FormulaOperand operand)
{
    operand.name = strdup(name ? name : ""); // the caller may fill the same buffer again
    return operand;
}

FormulaOperand operand_tiled(Param param)
{
    return (FormulaOperand){.param = param, .is_tiled = true};
}

// The comma that ends the macro argument at `at`, or the text's end.
static const char *argument_end(const char *at)
{
    for (int depth = 0; *at && (depth || *at != ','); at++) {
        char quote = *at;
        depth += (*at == '(') - (*at == ')');
        if (quote == '"' || quote == '\'')
            for (at++; *at != quote; at++)
                at += *at == '\\';
    }
    return at;
}

static int operand_count(const Formula *f)
{
    int count = 0;
    for (const char *at = argument_end(f->spelling ? f->spelling : ""); *at; at = argument_end(at + 1))
        count++;
    if (count > (int)(sizeof f->operands / sizeof *f->operands))
        refuse("line %d: a formula has %d operands, and the most is 16; split it in two", f->line, count);
    return count;
}

// The name that it was given, or else that of the variable or member that it is.
static Name operand_name(const Formula *f, int index)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    const FormulaOperand *operand = &f->operands[index];
    if (operand->name)
        return join("", operand->name);
    const char *start = f->spelling;
    for (int i = 0; i <= index; i++)
        start = argument_end(start) + 1;
    start += strspn(start, " ");
    const char *end = argument_end(start), *last = end;
    while (last > start && (last[-1] == ' ' || (operand->is_tiled && last[-1] == ')')))
        last--;
    const char *first = last;
    while (first > start && strchr(letters, first[-1]))
        first--;
    bool is_whole = first == start || first[-1] == '.' || (first[-1] == '>' && first[-2] == '-') ||
                    (operand->is_tiled && first[-1] == '(');
    if (first == last || !is_whole || strchr("0123456789", *first) || memchr(start, ' ', (size_t)(first - start)))
        refuse("line %d: the formula's operand %.*s has no name; write named(\"a\", %.*s), and a in the text", f->line,
               (int)(end - start), start, (int)(end - start), start);
    Name name;
    snprintf(name.text, sizeof name.text, "%.*s", (int)(last - first), first);
    if (strstr(name.text, OWN_SUFFIX))
        *strstr(name.text, OWN_SUFFIX) = '\0';
    return name;
}

// Prints a formula as a member of the open item; nothing if it has no text.
static void formula_member(List *item, const char *key, const Formula *f)
{
    if (!f->text)
        return;
    fprintf(item->stream, ",\"%s\":{\"text\":\"", key);
    for (const unsigned char *at = (const unsigned char *)f->text; *at; at++)
        fprintf(item->stream, *at < ' ' || *at == '"' || *at == '\\' ? "\\u%04x" : "%c", *at);
    fputc('"', item->stream);
    if (f->file && (strstr(f->file, "model.c") || strstr(f->file, "config.h"))) // else it is one of our definitions
        number(item, strstr(f->file, "model.c") ? "line" : "config_line", f->line);
    List list = {.stream = item->stream};
    fputs(",\"operands\":[", list.stream);
    for (int i = 0; i < operand_count(f); i++) {
        const FormulaOperand *operand = &f->operands[i];
        Name name = operand_name(f, i);
        if (!operand->is_number && !operand->tensor.id && !operand->param.id && !operand->schedule.id)
            refuse("line %d: the formula's operand %s is empty; it has not been given a value", f->line, name.text);
        open_item(&list, name.text);
        number(&list, "tensor", operand->tensor.id);
        number(&list, "param", operand->param.id);
        number(&list, "schedule", operand->schedule.id);
        number(&list, "number", operand->number);
        number(&list, "tiled", operand->is_tiled);
        close_item(&list);
    }
    fputs("]}", list.stream);
}

static Tensor compute_node(Model *m, const char *name, const Formula *f, int width)
{
    open_node(m, "compute", name, none, none);
    formula_member(&m->nodes, "formula", f);
    return close_node(m, width);
}

static int widest_operand(const Model *m, const Formula *f)
{
    int width = 0;
    for (int i = 0; i < operand_count(f); i++) {
        const FormulaOperand *operand = &f->operands[i];
        int id = operand->param.id, own = operand->tensor.width;
        if (id >= 1 && id <= MAX_PARAMS && m->known[id].shape.rows == 1)
            own = m->known[id].shape.cols;
        width = own > width ? own : width;
    }
    return width;
}

Tensor compute_formula(Model *m, Formula formula)
{
    int width = widest_operand(m, &formula);
    if (width == 0 || width % 8)
        refuse("line %d: the widest operand of compute() has %d values; pass its tensors after the text, as in "
               "compute(m, \"x + 1\", x). One must have a multiple of 8 channels",
               formula.line, width);
    return compute_node(m, NULL, &formula, width);
}

#endif
