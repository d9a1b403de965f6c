// Whole-number expressions, as launches and shapes are written: C's + - * / % < <= > >= == != && || ! ?: and brackets,
// with cdiv(a, b) for division that rounds up, min and max.
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { NAME_SIZE = 48, MAX_NAMES = 32 };

typedef struct {
    int count;
    char names[MAX_NAMES][NAME_SIZE];
    int64_t values[MAX_NAMES];
} Scope;

void scope_add(Scope *scope, const char *name, int64_t value);
int scope_find(const Scope *scope, const char *name); // its index, or -1

// Skips blanks and copies the C identifier at *at. False if there is none, or it is too long.
bool scan_name(char name[NAME_SIZE], const char **at);
// Skips blanks, and then `symbol` if it comes next.
bool scan_symbol(const char **at, const char *symbol);
// Evaluates the expression at *at, and moves past it.
int expression_scan(int64_t *out, const char **at, const Scope *scope, Error *err);
// The same for a text that holds nothing else.
int expression_value(int64_t *out, const char *text, const Scope *scope, Error *err);
