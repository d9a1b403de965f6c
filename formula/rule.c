#include "formula/rule.h"

#include "base/memory.h"
#include "formula/shapes.h"

#include <stdlib.h>
#include <string.h>

enum { CALL_TOTAL, CALL_COLUMN_MEAN, CALL_LINE_MEAN, CALL_ORTHOGONALISE, CALL_MATMUL, CALL_TRANSPOSE, CALL_QR };
const DialectFunction rule_functions[RULE_FUNCTION_COUNT + 1] = {
    {"total", 1, 1},  {"column_mean", 1, 1}, {"line_mean", 1, 1}, {"orthogonalise", 1, 1},
    {"matmul", 2, 2}, {"transpose", 1, 1},   {"qr", 1, 1},        {0}};

// In the parsed graph, a load's index is one of the arrays, or this plus the place of a given number.
enum { FIRST_GIVEN = RULE_MAX_ARRAYS };

// From the parsed graph to one in which the host's numbers are loads, and the only calls are cuts.
typedef struct {
    const RuleText *text;
    Rule *rule;
    RuleGraph out;
    Bindings bindings;
    int rows, per_row; // parsed nodes: rows, and 1 / rows
    int spanned;       // the nodes of `out` whose span is known
    bool on_host[FORMULA_MAX_NODES + 1];
    int made[FORMULA_MAX_NODES + 1];
} RuleCompiler;

RuleSpan span_of_shape(RuleSpan span, int rows, int cols)
{
    if (span == SPAN_ROWS_BY_ROWS || span == SPAN_COLS_BY_COLS)
        return span == SPAN_ROWS_BY_ROWS ? SPAN_LEFT : SPAN_RIGHT;
    return span != SPAN_LINE ? span : rows >= cols ? SPAN_ROW : SPAN_COLUMN;
}

bool span_is_square(RuleSpan span)
{
    return span > SPAN_LINE;
}

int span_rows(RuleSpan span, int rows, int cols)
{
    span = span_of_shape(span, rows, cols);
    return span == SPAN_RIGHT ? cols : span & SPAN_ROW ? rows : 1;
}

int span_cols(RuleSpan span, int rows, int cols)
{
    span = span_of_shape(span, rows, cols);
    return span == SPAN_LEFT ? rows : span & SPAN_COLUMN ? cols : 1;
}

int64_t span_size(RuleSpan span, int rows, int cols)
{
    return (int64_t)span_rows(span, rows, cols) * span_cols(span, rows, cols);
}

static int load_new(RuleCompiler *r, FormulaGraph *graph, RuleArray array)
{
    return formula_load(graph, rule_add_array(&r->out, array));
}

// Array i is state i, and the weight and the gradient follow the states.
static int bind_names(RuleCompiler *r, Error *err)
{
    static const char *const given[] = {"lr", "step", "rows", "cols"};
    const RuleText *text = r->text;
    FormulaGraph *graph = r->rule->graph;
    for (int i = 0; i < text->state_count; i++) {
        RuleArray array = {ARRAY_STATE, i, span_of_shape(text->states[i].span, text->rows, text->cols)};
        if (bindings_add(&r->bindings, text->states[i].name, load_new(r, graph, array), err) < 0)
            return -1;
    }
    int weight = load_new(r, graph, (RuleArray){ARRAY_WEIGHT, .span = SPAN_WEIGHT});
    int sum = load_new(r, graph, (RuleArray){ARRAY_GRADIENT, .span = SPAN_WEIGHT});
    int scale = load_new(r, graph, (RuleArray){ARRAY_SCALE, .span = SPAN_TENSOR});
    if (bindings_add(&r->bindings, "w", weight, err) < 0 ||
        bindings_add(&r->bindings, "g", formula_apply(graph, FORMULA_MULTIPLY, sum, scale, 0), err) < 0)
        return -1;
    for (int i = 0; i < RULE_FIRST_OPERAND + text->operand_count; i++) {
        const char *name = i < RULE_FIRST_OPERAND ? given[i] : text->operands[i - RULE_FIRST_OPERAND];
        if (bindings_add(&r->bindings, name, formula_load(graph, FIRST_GIVEN + i), err) < 0)
            return -1;
    }
    r->rows = formula_load(graph, FIRST_GIVEN + RULE_ROWS);
    r->per_row = formula_expand(graph, "1 / a", (int[5]){r->rows});
    return 0;
}

// What is declared and then left alone is a slip, which would go unnoticed.
static int check_names(const RuleCompiler *r, Error *err)
{
    const Binding *names = r->bindings.items;
    if (!names[r->text->state_count].assigned)
        return fail(err, "it never assigns to w; end it with a statement such as \"w -= lr * g\"");
    for (int i = 0; i < r->text->state_count; i++)
        if (!names[i].assigned)
            return fail(err, "it never assigns to its state %s; do so, or remove the state", names[i].name);
    names += r->text->state_count + 2 + RULE_FIRST_OPERAND;
    for (int i = 0; i < r->text->operand_count; i++)
        if (!names[i].used)
            return fail(err, "its operand %s is never used; use it or remove it", names[i].name);
    return 0;
}

static int parse(RuleCompiler *r, Error *err)
{
    const Dialect dialect = {.functions = rule_functions};
    const RuleText *text = r->text;
    FormulaGraph *graph = r->rule->graph;
    int result = 0;
    if (bind_names(r, err) < 0)
        return fail(err, "%s (a rule is given w, g, lr, step, rows and cols)", err->message);
    if (text->preamble && formula_parse(&result, graph, &r->bindings, &dialect, text->preamble, err) < 0)
        return -1;
    if (text->text && formula_parse(&result, graph, &r->bindings, &dialect, text->text, err) < 0)
        return strstr(err->message, "is not an operand")
                   ? fail(err, "%s. A state is declared as in .per_weight = \"m v\"", err->message)
                   : -1;
    if (text->text && check_names(r, err) < 0)
        return -1;
    r->on_host[0] = true;
    for (int id = 1; id <= graph->count; id++) {
        const FormulaNode *node = &graph->nodes[id];
        r->on_host[id] =
            node->op == FORMULA_CONSTANT || (node->op == FORMULA_LOAD && node->index >= FIRST_GIVEN) ||
            (node->op >= FORMULA_FIRST_OPERATION && r->on_host[node->a] && r->on_host[node->b] && r->on_host[node->c]);
    }
    return 0;
}

static RuleSpan span_of_node(const RuleGraph *graph, const FormulaNode *node)
{
    static const RuleSpan of_cuts[] = {SPAN_TENSOR, SPAN_COLUMN, SPAN_WEIGHT};
    RuleSpan span = graph->spans[node->a] | graph->spans[node->b] | graph->spans[node->c];
    switch (node->op) {
    case FORMULA_LOAD:
        return graph->arrays[node->index].span;
    case FORMULA_CALL:
        if (node->index == CUT_PRODUCT)
            return span_of_product(graph, node);
        return node->index < CUT_PRODUCT ? of_cuts[node->index] : span;
    case FORMULA_CHANNEL:
        return SPAN_COLUMN;
    default:
        return node->groups == 1 ? span & SPAN_ROW : span;
    }
}

static RuleSpan span_of(RuleCompiler *r, int id)
{
    while (r->spanned < r->out.graph->count) {
        r->spanned++;
        r->out.spans[r->spanned] = span_of_node(&r->out, &r->out.graph->nodes[r->spanned]);
    }
    return r->out.spans[id];
}

static int cut(RuleCompiler *r, CutKind kind, int x)
{
    return formula_add(r->out.graph, (FormulaNode){FORMULA_CALL, x, .index = (int)kind});
}

static int times(RuleCompiler *r, int x, int y)
{
    return formula_apply(r->out.graph, FORMULA_MULTIPLY, x, y, 0);
}

// NOLINTBEGIN(misc-no-recursion): bounded by the graph's size
static int translate(RuleCompiler *r, int id);

// Where all rows are alike, one is summed.
static int total(RuleCompiler *r, int x)
{
    return span_of(r, x) & SPAN_ROW ? cut(r, CUT_TOTAL, x) : times(r, cut(r, CUT_TOTAL, x), translate(r, r->rows));
}

static int translate_call(RuleCompiler *r, int function, int x)
{
    FormulaGraph *graph = r->out.graph;
    if (function == CALL_TOTAL)
        return total(r, x);
    if (function == CALL_QR || function == CALL_TRANSPOSE)
        return cut(r, function == CALL_QR ? CUT_QR : CUT_TRANSPOSE, x);
    if (function == CALL_ORTHOGONALISE) {
        int squares = total(r, times(r, x, x));
        return cut(r, CUT_NEWTON_SCHULZ,
                   formula_expand(graph, "a * (1 / (1.02 * sqrt(b) + 1e-6))", (int[5]){x, squares}));
    }
    if (function == CALL_LINE_MEAN && span_of_shape(SPAN_LINE, r->text->rows, r->text->cols) == SPAN_ROW)
        return formula_expand(graph, "mean(a)", (int[5]){x});
    return span_of(r, x) & SPAN_ROW ? times(r, cut(r, CUT_COLUMN_SUM, x), translate(r, r->per_row)) : x;
}

static bool is_call(const RuleCompiler *r, int id, int function)
{
    return r->rule->graph->nodes[id].op == FORMULA_CALL && r->rule->graph->nodes[id].index == function;
}

static int translate_product(RuleCompiler *r, FormulaNode call)
{
    int factors[] = {call.a, call.b}, transposed = 0;
    for (int i = 0; i < 2; i++) {
        for (; is_call(r, factors[i], CALL_TRANSPOSE); transposed ^= 1 << i)
            factors[i] = r->rule->graph->nodes[factors[i]].a;
        factors[i] = translate(r, factors[i]);
    }
    return formula_add(r->out.graph,
                       (FormulaNode){FORMULA_CALL, factors[0], factors[1], .index = CUT_PRODUCT, .shift = transposed});
}

// Of "when ? qr(a) : b" with a `when` that the host knows, the qr() need not run at the other steps.
static int translate_choice(RuleCompiler *r, FormulaNode choice)
{
    if (!r->on_host[choice.a] || !is_call(r, choice.b, CALL_QR))
        return translate(r, choice.b);
    int when = translate(r, choice.a), x = translate(r, r->rule->graph->nodes[choice.b].a);
    return formula_add(r->out.graph, (FormulaNode){FORMULA_CALL, x, when, .index = CUT_QR});
}

static int translate(RuleCompiler *r, int id)
{
    Rule *rule = r->rule;
    FormulaNode node = rule->graph->nodes[id];
    if (!id || r->made[id] || r->out.graph->full)
        return r->made[id];
    if (r->on_host[id] && node.op != FORMULA_CONSTANT) {
        rule->numbers[rule->number_count] = id;
        return r->made[id] = load_new(r, r->out.graph, (RuleArray){ARRAY_NUMBER, rule->number_count++, SPAN_TENSOR});
    }
    if (is_call(r, id, CALL_MATMUL))
        return r->made[id] = translate_product(r, node);
    node.a = translate(r, node.a);
    node.b = node.op == FORMULA_WHERE ? translate_choice(r, rule->graph->nodes[id]) : translate(r, node.b);
    node.c = translate(r, node.c);
    return r->made[id] =
               node.op == FORMULA_CALL ? translate_call(r, node.index, node.a) : formula_add(r->out.graph, node);
}
// NOLINTEND(misc-no-recursion)

static void add_output(RuleGraph *out, int array, int node)
{
    out->outputs[out->output_count++] = (RuleOutput){array, node};
}

static int find_outputs(RuleCompiler *r, Error *err)
{
    static const char *const spans[] = {"the tensor", "each row", "each column", "each weight"};
    RuleGraph *out = &r->out;
    int weight = r->text->state_count;
    for (int i = 0; i <= weight; i++) {
        int node = translate(r, r->bindings.items[i].node);
        RuleSpan kept = out->arrays[i].span, given = span_of(r, node);
        if (!out->graph->full &&
            (rule_check_shapes(out, err) < 0 || rule_check_assignment(r->bindings.items[i].name, kept, given, err) < 0))
            return -1;
        if (!out->graph->full && given & ~kept)
            return fail(err,
                        "%s has one value for %s, and is given one for %s; reduce it with mean(), column_mean(), "
                        "line_mean() or total()",
                        r->bindings.items[i].name, spans[kept], spans[given]);
        if (node == formula_load(out->graph, i))
            continue;
        add_output(out, i, node);
        if (i == weight && r->text->has_working)
            add_output(out, rule_add_array(out, (RuleArray){ARRAY_WORKING, .span = SPAN_WEIGHT}), node);
    }
    if (!r->text->leaves_gradient)
        add_output(out, weight + 1, formula_constant(out->graph, 0));
    span_of(r, 0);
    return out->graph->full ? fail(err, "it has too many operations or numbers; shorten it") : 0;
}

int rule_compile(Rule **out, const RuleText *text, Error *err)
{
    RuleCompiler *r = xcalloc(1, sizeof *r);
    Rule *rule = xcalloc(1, sizeof *rule);
    r->text = text;
    r->out.is_narrow = text->is_narrow;
    r->rule = rule;
    rule->graph = formula_graph_new(text->cols);
    r->out.graph = formula_graph_new(text->cols);
    r->out.rows = text->rows;
    int status = parse(r, err) < 0 || find_outputs(r, err) < 0 ? -1 : rule_cut(rule, &r->out, err);
    if (status == 0)
        *out = rule;
    else
        rule_free(rule);
    free(r->out.graph);
    free(r);
    return status;
}

void rule_free(Rule *rule)
{
    if (!rule)
        return;
    for (int i = 0; i < rule->pass_count; i++)
        free(rule->passes[i].program);
    free(rule->graph);
    free(rule);
}

// Arithmetic and powers keep a double's digits, which 1 - beta^step needs. The other functions have a float's.
static double operate(FormulaOp op, double a, double b, double c)
{
    switch (op) {
    case FORMULA_ADD:
        return a + b;
    case FORMULA_SUBTRACT:
        return a - b;
    case FORMULA_MULTIPLY:
        return a * b;
    case FORMULA_DIVIDE:
        return a / b;
    case FORMULA_POWER:
        return pow(a, b);
    default:
        return formula_fold(op, (float)a, (float)b, (float)c);
    }
}

void rule_numbers(float *numbers, const Rule *rule, const double *given)
{
    double values[FORMULA_MAX_NODES + 1];
    values[0] = 0;
    for (int id = 1; id <= rule->graph->count; id++) {
        const FormulaNode *node = &rule->graph->nodes[id];
        if (node->op == FORMULA_LOAD && node->index >= FIRST_GIVEN)
            values[id] = given[node->index - FIRST_GIVEN];
        else if (node->op == FORMULA_CONSTANT)
            values[id] = node->value;
        else
            values[id] = operate(node->op, values[node->a], values[node->b], values[node->c]);
    }
    for (int i = 0; i < rule->number_count; i++)
        numbers[i] = (float)values[rule->numbers[i]];
}
