#include "plan/own_names.h"

#include "base/buffer.h"
#include "base/memory.h"
#include "plan/dsl/own_suffix.h"
#include "plan/lexeme.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

// Where a walk through a text stands.
typedef struct {
    Lexeme earlier, before, now, next;
    const char *directive_end; // NULL outside one
    Lexeme macro;              // that the directive defines
    int depth;                 // of brackets, outside directives
    int members_depth;         // that of the outermost struct's or union's members, or 0
    bool in_enum, in_initialiser;
} NameScan;

static bool is_name(Lexeme lexeme)
{
    return lexeme.length && (isalpha((unsigned char)*lexeme.at) || *lexeme.at == '_');
}

static bool opens(const NameScan *s, const char *keyword)
{
    return lexeme_is(s->before, keyword) || (is_name(s->before) && lexeme_is(s->earlier, keyword));
}

static void follow_brackets(NameScan *s)
{
    if (lexeme_is(s->now, "{")) {
        s->in_enum = s->depth == 0 && opens(s, "enum");
        if (!s->members_depth && (opens(s, "struct") || opens(s, "union")))
            s->members_depth = s->depth + 1;
    }
    s->depth += lexeme_is_one_of(s->now, "([{") - (s->depth > 0 && lexeme_is_one_of(s->now, ")]}"));
    s->in_enum &= s->depth > 0;
    s->members_depth = s->depth < s->members_depth ? 0 : s->members_depth;
    if (s->depth == 0 && lexeme_is_one_of(s->now, "=,;"))
        s->in_initialiser = lexeme_is(s->now, "=");
}

static bool scan_on(NameScan *s)
{
    s->earlier = s->before;
    s->before = s->now;
    s->now = lexeme_after(s->now);
    s->next = lexeme_after(s->now);
    if (s->directive_end && s->now.at > s->directive_end) {
        s->directive_end = NULL;
        s->macro = (Lexeme){0};
    }
    if (!s->directive_end && lexeme_is(s->now, "#"))
        s->directive_end = directive_end(s->now.at);
    if (!s->directive_end)
        follow_brackets(s);
    else if (lexeme_is(s->earlier, "#") && lexeme_is(s->before, "define"))
        s->macro = s->now;
    return s->now.length;
}

// Whether this is a name that is being declared for the rest of the file.
static bool declares(const NameScan *s)
{
    if (!is_name(s->now) || s->directive_end)
        return s->macro.at == s->now.at;
    if (s->in_enum)
        return s->depth == 1 && lexeme_is_one_of(s->before, "{,");
    if (s->depth == 1 && lexeme_is(s->earlier, "(") && lexeme_is(s->before, "*"))
        return !s->in_initialiser && lexeme_is(s->next, ")") && lexeme_is(lexeme_after(s->next), "(");
    return s->depth == 0 && !s->in_initialiser && lexeme_is_one_of(s->next, "(=;[,") &&
           !lexeme_is(s->now, "__attribute__") && !(lexeme_is(s->next, "(") && lexeme_is(lexeme_after(s->next), "*"));
}

static bool is_same(Lexeme a, Lexeme b)
{
    return a.length == b.length && strncmp(a.at, b.at, a.length) == 0;
}

// Members keep their names, and a macro that names itself means ours.
static bool is_renamable(const NameScan *s)
{
    bool is_member = lexeme_is(s->before, ".") || lexeme_is(s->before, "->") ||
                     (s->members_depth && !s->directive_end && lexeme_is_one_of(s->next, ";,[:"));
    return !is_member && (s->macro.at == s->now.at || !is_same(s->macro, s->now));
}

typedef struct {
    size_t count;
    struct {
        Lexeme name;
        bool taken;
    } * items;
} OurNames;

// A part's definitions, which follow its #else, are not seen by the source.
static void add_declared(OurNames *ours, const char *text)
{
    const char *definitions = strstr(text, "\n#else");
    for (NameScan s = {.now = {text, 0}}; scan_on(&s) && (!definitions || s.now.at < definitions);) {
        if (!declares(&s) || lexeme_is(s.now, "build"))
            continue;
        ours->items = array_grow(ours->items, ours->count, sizeof *ours->items);
        ours->items[ours->count++].name = s.now;
    }
}

static char *rename_in(OurNames *ours, const char *text)
{
    Buffer out = {0};
    const char *copied = text;
    for (NameScan s = {.now = {text, 0}}; scan_on(&s);) {
        size_t i = is_name(s.now) ? 0 : ours->count;
        while (i < ours->count && !is_same(ours->items[i].name, s.now))
            i++;
        if (i == ours->count)
            continue;
        ours->items[i].taken |= declares(&s);
        if (!ours->items[i].taken || !is_renamable(&s))
            continue;
        buffer_append(&out, copied, (size_t)(s.now.at + s.now.length - copied));
        buffer_puts(&out, OWN_SUFFIX);
        copied = s.now.at + s.now.length;
    }
    buffer_puts(&out, copied);
    return buffer_take(&out);
}

Source own_names_rename(const Source *source)
{
    OurNames ours = {0};
    for (size_t i = 0; dsl_files[i][0]; i++)
        if (strstr(dsl_files[i][0], ".h"))
            add_declared(&ours, dsl_files[i][1]);
    Source renamed = {.config = rename_in(&ours, source->config)};
    renamed.model = rename_in(&ours, source->model);
    free(ours.items);
    return renamed;
}
