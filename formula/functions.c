#include "formula/functions.h"

#include "base/buffer.h"
#include "base/memory.h"

#include <string.h>

typedef struct Function Function;
struct Function {
    const char *name;
    int least, most; // arguments
    int (*make)(int *result, const Function *function, const FunctionCall *call, Error *err);
    FormulaOp op;
    const char *definition; // over the arguments a, b and c
    bool needs_tokens;
};

static int make_operation(int *result, const Function *function, const FunctionCall *call, Error *err)
{
    (void)err;
    const int *a = call->arguments;
    *result = function->definition ? formula_expand(call->graph, function->definition, (int[5]){a[0], a[1], a[2]})
                                   : formula_apply(call->graph, function->op, a[0], a[1], a[2]);
    return 0;
}

static int make_leaf(int *result, const Function *function, const FunctionCall *call, Error *err)
{
    (void)err;
    *result = formula_add(call->graph, (FormulaNode){.op = function->op});
    return 0;
}

static int read_whole(int *out, const FunctionCall *call, int argument, int most, Error *err)
{
    float value = 0;
    if (!formula_is_constant(call->graph, call->arguments[argument], &value))
        return fail(err, "argument %d of %s() must be a constant whole number", argument + 1, call->name);
    if (!(value >= 0 && value <= (float)most) || value != floorf(value))
        return fail(err, "argument %d of %s() is %g; use a whole number from 0 to %d", argument + 1, call->name, value,
                    most);
    *out = (int)value;
    return 0;
}

// Leaves *groups as it is if the argument is not given.
static int read_groups(int *groups, const FunctionCall *call, int argument, Error *err)
{
    int width = call->graph->width;
    if (argument >= call->count)
        return 0;
    if (read_whole(groups, call, argument, width, err) < 0)
        return -1;
    if (*groups != 1 && (*groups == 0 || width % (8 * *groups)))
        return fail(err, "%s() cannot make %d groups of %d channels; each must have a multiple of 8", call->name,
                    *groups, width);
    return 0;
}

// In a definition, b is the number of groups.
static int make_reduction(int *result, const Function *function, const FunctionCall *call, Error *err)
{
    FormulaGraph *graph = call->graph;
    int groups = call->dialect->groups ? call->dialect->groups : 1;
    if (read_groups(&groups, call, 1, err) < 0)
        return -1;
    int a = call->arguments[0];
    if (function->definition)
        *result = formula_expand(graph, function->definition, (int[5]){a, formula_constant(graph, groups)});
    else
        *result = formula_add(graph, (FormulaNode){function->op, a, .groups = groups});
    return 0;
}

static int make_width(int *result, const Function *function, const FunctionCall *call, Error *err)
{
    (void)function, (void)err;
    *result = formula_constant(call->graph, call->graph->width);
    return 0;
}

static int make_prev(int *result, const Function *function, const FunctionCall *call, Error *err)
{
    int shift = 1;
    if (call->count > 1 && read_whole(&shift, call, 1, FORMULA_MAX_SHIFT, err) < 0)
        return fail(err, "%s, since a model cannot look ahead", err->message);
    int a = call->arguments[0];
    *result = shift ? formula_add(call->graph, (FormulaNode){function->op, a, .shift = shift}) : a;
    return 0;
}

// The last argument, if it is given, is the number of groups that each share a draw. In the definition, b and c are
// draws. Outside training the result is 1 for a mask and 0 for noise.
static int make_random(int *result, const Function *function, const FunctionCall *call, Error *err)
{
    FormulaGraph *graph = call->graph;
    int groups = graph->width, nodes[5] = {call->arguments[0]};
    if (read_groups(&groups, call, function->least, err) < 0)
        return -1;
    for (int i = 0; i < 2 && call->dialect->training; i++) {
        int stream = call->dialect->first_stream + 2 * call->number + i;
        nodes[1 + i] = formula_add(graph, (FormulaNode){FORMULA_RANDOM, .index = stream, .groups = groups});
    }
    *result = call->dialect->training ? formula_expand(graph, function->definition, nodes)
                                      : formula_constant(graph, function->least);
    return 0;
}

// clang-format off
#define OPERATION(enumerator, name, arguments, value) {name, arguments, arguments, make_operation, .op = FORMULA_##enumerator},
#define DEFINED(name, arguments, text) {name, arguments, arguments, make_operation, .definition = (text)}
#define REDUCTION(name, text) {name, 1, 2, make_reduction, .definition = (text)}
static const Function functions[] = {
    FORMULA_OPERATIONS(OPERATION)
    DEFINED("square", 1, "a * a"),
    DEFINED("relu", 1, "max(a, 0)"),
    DEFINED("silu", 1, "a * sigmoid(a)"),
    DEFINED("gelu", 1, "0.5 * a * (1 + erf(a * 0.70710678119))"),
    DEFINED("softplus", 1, "a > 20 ? a : log1p(exp(min(a, 20)))"),
    DEFINED("round", 1, "floor(a + 0.5)"),
    DEFINED("clamp", 3, "min(max(a, b), c)"),
    DEFINED("lerp", 3, "a + c * (b - a)"),
    {"sum", 1, 2, make_reduction, .op = FORMULA_SUM},
    {"amax", 1, 2, make_reduction, .op = FORMULA_HIGHEST},
    {"max", 1, 1, make_reduction, .op = FORMULA_HIGHEST},
    REDUCTION("mean", "sum(a, b) * (b / width())"),
    REDUCTION("rms", "sqrt(mean(a * a, b) + 1.1920929e-7)"),
    REDUCTION("norm", "a * rsqrt(mean(a * a, b) + 1.1920929e-7)"),
    REDUCTION("logsumexp", "top = stop_gradient(amax(a, b)); top + log(sum(exp(a - top), b))"),
    REDUCTION("softmax", "e = exp(a - stop_gradient(amax(a, b))); e / sum(e, b)"),
    {"width", 0, 0, .make = make_width},
    {"channel", 0, 0, make_leaf, .op = FORMULA_CHANNEL},
    {"position", 0, 0, make_leaf, FORMULA_POSITION, .needs_tokens = true},
    {"prev", 1, 2, make_prev, FORMULA_SHIFT, .needs_tokens = true},
    {"mask", 1, 2, make_random, .definition = "b < a ? 0 : 1 / (1 - a)", true},
    {"noise", 0, 1, make_random, .definition = "sqrt(-2 * log(1 - b)) * cos(6.2831853072 * c)", true},
};
// clang-format on

static int explain_unknown(const FunctionCall *call, Error *err)
{
    Buffer names = {0};
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        if (functions[i].name[0] != '_' && (call->dialect->has_tokens || !functions[i].needs_tokens) &&
            !(functions[i].op == FORMULA_HIGHEST && functions[i].most == 1)) // max() is listed already
            buffer_printf(&names, " %s", functions[i].name);
    for (const DialectFunction *own = call->dialect->functions; own && own->name; own++)
        buffer_printf(&names, " %s", own->name);
    error_set(err, "there is no function %s() here; there are:%s", call->name, names.data);
    buffer_free(&names);
    return -1;
}

static int explain_count(const FunctionCall *call, int least, int most, Error *err)
{
    if (least == most)
        return fail(err, "%s() takes %d argument%s, not %d", call->name, least, least == 1 ? "" : "s", call->count);
    return fail(err, "%s() takes %d to %d arguments, not %d", call->name, least, most, call->count);
}

int function_call(int *result, const FunctionCall *call, Error *err)
{
    const Dialect *dialect = call->dialect;
    const int *a = call->arguments;
    for (int i = 0; dialect->functions && dialect->functions[i].name; i++) {
        const DialectFunction *own = &dialect->functions[i];
        if (strcmp(own->name, call->name) != 0)
            continue;
        if (call->count < own->least || call->count > own->most)
            return explain_count(call, own->least, own->most, err);
        *result = formula_add(call->graph, (FormulaNode){FORMULA_CALL, a[0], a[1], a[2], .index = i});
        return 0;
    }
    const Function *named = NULL;
    for (const Function *function = functions; function < functions + COUNT_OF(functions); function++) {
        if (strcmp(function->name, call->name) != 0 || (function->needs_tokens && !dialect->has_tokens) ||
            (function->name[0] == '_' && !dialect->trusted))
            continue;
        if (call->count >= function->least && call->count <= function->most)
            return function->make(result, function, call, err);
        named = named ? named : function;
    }
    return named ? explain_count(call, named->least, named->most, err) : explain_unknown(call, err);
}
