// A shape is checked by its names, rows and cols, so a rule that fits one parameter fits all that are not too large.
#include "formula/shapes.h"

typedef struct {
    const char *rows, *cols; // each is one of the three below
} NamedShape;
static const char ROWS[] = "rows", COLS[] = "cols", ONE[] = "1";

static NamedShape named_shape(RuleSpan span, bool transposed)
{
    const char *rows = span == SPAN_RIGHT ? COLS : span & SPAN_ROW ? ROWS : ONE;
    const char *cols = span == SPAN_LEFT ? ROWS : span & SPAN_COLUMN ? COLS : ONE;
    return transposed ? (NamedShape){cols, rows} : (NamedShape){rows, cols};
}

static NamedShape shape_of_factor(const RuleGraph *graph, const FormulaNode *node, int which)
{
    return named_shape(graph->spans[which ? node->b : node->a], node->shift >> which & 1);
}

RuleSpan span_of_product(const RuleGraph *graph, const FormulaNode *node)
{
    const char *rows = shape_of_factor(graph, node, 0).rows, *cols = shape_of_factor(graph, node, 1).cols;
    return rows != cols ? SPAN_WEIGHT : rows == ROWS ? SPAN_LEFT : SPAN_RIGHT;
}

static int check_product(const RuleGraph *graph, const FormulaNode *node, Error *err)
{
    NamedShape a = shape_of_factor(graph, node, 0), b = shape_of_factor(graph, node, 1);
    const char *fault = NULL;
    if (a.rows == ONE || a.cols == ONE || b.rows == ONE || b.cols == ONE)
        fault = "it takes whole matrices; use * to scale by a number, a row or a column";
    else if (a.cols != b.rows)
        fault = "the inner sides must have the same name; swap the arguments, or transpose() one";
    else if (a.rows == COLS && b.cols == ROWS)
        fault = "no value may be [cols, rows]; swap the arguments and transpose() both";
    return fault ? fail(err, "matmul() is given [%s, %s] and [%s, %s]: %s", a.rows, a.cols, b.rows, b.cols, fault) : 0;
}

static int check_meeting(RuleSpan a, RuleSpan b, Error *err)
{
    if (a == b || a == SPAN_TENSOR || b == SPAN_TENSOR || !span_is_square(a | b))
        return 0;
    NamedShape x = named_shape(a, false), y = named_shape(b, false);
    return fail(err,
                "[%s, %s] meets [%s, %s] value by value; a square goes only with its like and with numbers. "
                "For a matrix product, write matmul(a, b)",
                x.rows, x.cols, y.rows, y.cols);
}

static int check_node(const RuleGraph *graph, const FormulaNode *node, Error *err)
{
    RuleSpan a = graph->spans[node->a], b = graph->spans[node->b], c = graph->spans[node->c];
    int cut = node->op == FORMULA_CALL ? node->index : -1;
    NamedShape shape = named_shape(a, false);
    if (cut == CUT_PRODUCT)
        return check_product(graph, node, err);
    if (cut == CUT_TRANSPOSE)
        return fail(err, "transpose() can only be a whole argument of matmul(), as in matmul(transpose(2 * g), g)");
    if (cut == CUT_QR && !span_is_square(a))
        return fail(err, "qr() is given [%s, %s]; it takes [rows, rows] or [cols, cols], such as matmul(l, q)",
                    shape.rows, shape.cols);
    if (span_is_square(a) && (node->groups || cut == CUT_COLUMN_SUM || cut == CUT_NEWTON_SCHULZ))
        return fail(err, "[%s, %s] is reduced along a side or orthogonalised; a square has only total() and qr()",
                    shape.rows, shape.cols);
    return check_meeting(a, b, err) < 0 || check_meeting(a, c, err) < 0 ? -1 : check_meeting(b, c, err);
}

int rule_check_shapes(const RuleGraph *graph, Error *err)
{
    for (int id = 1; id <= graph->graph->count; id++) {
        RuleSpan span = graph->spans[id];
        int side = span_rows(span, graph->rows, graph->graph->width);
        if (check_node(graph, &graph->graph->nodes[id], err) < 0)
            return -1;
        if (span_is_square(span) && side > RULE_MAX_SIDE)
            return fail(err, "it has a square of %d %s; the most is %d. Use %sthe other side alone, or another group",
                        side, named_shape(span, false).rows, RULE_MAX_SIDE, span == SPAN_LEFT ? ".block_rows, " : "");
    }
    return 0;
}

int rule_check_assignment(const char *name, RuleSpan kept, RuleSpan given, Error *err)
{
    if (given == kept || given == SPAN_TENSOR || !span_is_square(kept | given))
        return 0;
    NamedShape x = named_shape(kept, false), y = named_shape(given, false);
    return fail(err,
                "%s is [%s, %s], and is given [%s, %s]; matmul(g, transpose(g)) fits a rows_by_rows state, and "
                "matmul(transpose(g), g) a cols_by_cols one",
                name, x.rows, x.cols, y.rows, y.cols);
}
