#include "backends/cuda/jit/expression.h"

#include "base/buffer.h"
#include "base/memory.h"

#include <assert.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 32 };
#define MAX_MAGNITUDE ((int64_t)1 << 61)

typedef struct {
    const char **at;
    const Scope *scope;
    int depth;
    Error *err;
} ExpressionParser;

typedef enum { OR, AND, EQUAL, UNEQUAL, AT_MOST, AT_LEAST, LESS, MORE, PLUS, MINUS, TIMES, OVER, MODULO } Operator;
static const struct {
    const char *symbol;
    int rank;
} operators[] = {{"||", 1}, {"&&", 2}, {"==", 3}, {"!=", 3}, {"<=", 4}, {">=", 4}, {"<", 4},
                 {">", 4},  {"+", 5},  {"-", 5},  {"*", 6},  {"/", 6},  {"%", 6}};

void scope_add(Scope *scope, const char *name, int64_t value)
{
    assert(scope->count < MAX_NAMES);
    snprintf(scope->names[scope->count], NAME_SIZE, "%s", name);
    scope->values[scope->count++] = value;
}

int scope_find(const Scope *scope, const char *name)
{
    for (int i = 0; i < scope->count; i++)
        if (strcmp(scope->names[i], name) == 0)
            return i;
    return -1;
}

bool scan_name(char name[NAME_SIZE], const char **at)
{
    *at += strspn(*at, " \t");
    size_t size = 0;
    while (isalnum((unsigned char)(*at)[size]) || (*at)[size] == '_')
        size++;
    if (size == 0 || size >= NAME_SIZE || isdigit((unsigned char)**at))
        return false;
    snprintf(name, NAME_SIZE, "%.*s", (int)size, *at);
    *at += size;
    return true;
}

bool scan_symbol(const char **at, const char *symbol)
{
    *at += strspn(*at, " \t");
    if (strncmp(*at, symbol, strlen(symbol)) != 0)
        return false;
    *at += strlen(symbol);
    return true;
}

static int expect(ExpressionParser *p, const char *symbol)
{
    return scan_symbol(p->at, symbol) ? 0 : fail(p->err, "expected '%s' at '%.20s'", symbol, *p->at);
}

static int apply(int64_t *left, Operator kind, int64_t b, Error *err)
{
    int64_t a = *left;
    if (kind >= OVER && b == 0)
        return fail(err, "division by zero");
    if (kind >= OVER) {
        *left = kind == OVER ? a / b : a % b;
        return 0;
    }
    int64_t results[] = {a || b, a && b, a == b, a != b, a <= b, a >= b, (a < b), (a > b), a + b, a - b, 0};
    bool overflow = kind == TIMES && __builtin_mul_overflow(a, b, &results[TIMES]);
    *left = results[kind];
    return overflow || *left > MAX_MAGNITUDE || *left < -MAX_MAGNITUDE ? fail(err, "a value passes 2^61") : 0;
}

// NOLINTBEGIN(misc-no-recursion): the grammar nests, and MAX_DEPTH bounds it
static int choice(int64_t *out, ExpressionParser *p);

static int call(int64_t *out, const char *name, ExpressionParser *p)
{
    bool divide = strcmp(name, "cdiv") == 0, least = strcmp(name, "min") == 0;
    if (!divide && !least && strcmp(name, "max") != 0)
        return fail(p->err, "there is no function '%s'; use cdiv, min or max", name);
    int64_t a, b;
    if (choice(&a, p) < 0 || expect(p, ",") < 0 || choice(&b, p) < 0 || expect(p, ")") < 0)
        return -1;
    *out = divide ? a + b - 1 : (a < b) == least ? a : b;
    return divide ? apply(out, OVER, b, p->err) : 0;
}

static int look_up(int64_t *out, const char *name, const ExpressionParser *p)
{
    int index = scope_find(p->scope, name);
    if (index >= 0) {
        *out = p->scope->values[index];
        return 0;
    }
    Buffer known = {0};
    for (int i = 0; i < p->scope->count; i++)
        buffer_printf(&known, " %s", p->scope->names[i]);
    error_set(p->err, "'%s' is unknown here; the names are:%s", name, buffer_text(&known));
    buffer_free(&known);
    return -1;
}

static int operand(int64_t *out, ExpressionParser *p)
{
    char name[NAME_SIZE], *end;
    if (scan_symbol(p->at, "("))
        return choice(out, p) < 0 ? -1 : expect(p, ")");
    if (scan_name(name, p->at))
        return scan_symbol(p->at, "(") ? call(out, name, p) : look_up(out, name, p);
    *out = strtoll(*p->at, &end, 10);
    if (end == *p->at || *out > MAX_MAGNITUDE || *out < -MAX_MAGNITUDE)
        return fail(p->err, "expected a name or a whole number below 2^61 at '%.20s'", *p->at);
    *p->at = end;
    return 0;
}

static int binary(int64_t *out, int least_rank, ExpressionParser *p)
{
    bool negated = scan_symbol(p->at, "!");
    if (operand(out, p) < 0)
        return -1;
    *out = negated ? !*out : *out;
    for (;;) {
        const char *next = *p->at;
        size_t i = 0;
        while (i < COUNT_OF(operators) && !scan_symbol(&next, operators[i].symbol))
            i++;
        if (i == COUNT_OF(operators) || operators[i].rank < least_rank)
            return 0;
        *p->at = next;
        int64_t right;
        if (binary(&right, operators[i].rank + 1, p) < 0 || apply(out, (Operator)i, right, p->err) < 0)
            return -1;
    }
}

static int choice(int64_t *out, ExpressionParser *p)
{
    if (++p->depth > MAX_DEPTH)
        return fail(p->err, "an expression nests more than %d deep", MAX_DEPTH);
    if (binary(out, 1, p) < 0)
        return -1;
    if (scan_symbol(p->at, "?")) {
        int64_t yes, no;
        if (choice(&yes, p) < 0 || expect(p, ":") < 0 || choice(&no, p) < 0)
            return -1;
        *out = *out ? yes : no;
    }
    p->depth--;
    return 0;
}
// NOLINTEND(misc-no-recursion)

int expression_scan(int64_t *out, const char **at, const Scope *scope, Error *err)
{
    return choice(out, &(ExpressionParser){at, scope, 0, err});
}

int expression_value(int64_t *out, const char *text, const Scope *scope, Error *err)
{
    if (expression_scan(out, &text, scope, err) < 0)
        return -1;
    return text[strspn(text, " \t")] ? fail(err, "unexpected '%.20s'", text) : 0;
}
