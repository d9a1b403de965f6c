// The shapes of a rule's square states and matrix products. Private to formula/rule.c.
#pragma once

#include "formula/passes.h"

// Of a CUT_PRODUCT. It is right only if the graph passes the check.
RuleSpan span_of_product(const RuleGraph *graph, const FormulaNode *node);
// Fails if values meet whose shapes do not fit, or a square is too large.
int rule_check_shapes(const RuleGraph *graph, Error *err);
// Fails if either is square and the value does not fit.
int rule_check_assignment(const char *name, RuleSpan kept, RuleSpan given, Error *err);
