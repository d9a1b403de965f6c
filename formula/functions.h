// What a call in a formula means. Private to the parser.
#pragma once

#include "formula/parse.h"

enum { MAX_ARGUMENTS = 3 };

typedef struct {
    FormulaGraph *graph;
    const Dialect *dialect;
    const char *name;
    int arguments[MAX_ARGUMENTS], count;
    int number; // among the text's calls, which tells one random draw from another
} FunctionCall;

int function_call(int *result, const FunctionCall *call, Error *err);
