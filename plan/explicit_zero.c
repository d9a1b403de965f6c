#include "plan/explicit_zero.h"

#include "base/buffer.h"
#include "base/memory.h"
#include "plan/lexeme.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_NESTING = 64, SCALE_MEMBER = 2 };

// What stands inside a pair of brackets.
typedef enum { INSIDE_OTHER, INSIDE_TERMS, INSIDE_TERM } Inside;

typedef struct {
    Inside inside;
    int member;    // of a Term: the one that the next value goes to
    bool wrapping; // a WRITTEN( is open at this level
} Level;

typedef struct {
    Buffer out;
    const char *copied; // how far the text has gone to `out`
    Level levels[MAX_NESTING];
    int depth;      // which may pass MAX_NESTING; nothing is marked down there
    int term_depth; // at which this statement has named Term, or -1
    bool is_cast;   // it is (Term) or (Term[N]), and not a declaration
    bool is_array;
} ZeroMarker;

static void insert(ZeroMarker *marker, const char *at, const char *text)
{
    at = at < marker->copied ? marker->copied : at;
    buffer_append(&marker->out, marker->copied, (size_t)(at - marker->copied));
    buffer_puts(&marker->out, text);
    marker->copied = at;
}

static Level *level_of(ZeroMarker *marker)
{
    return marker->depth < MAX_NESTING ? &marker->levels[marker->depth] : NULL;
}

static void begin_wrap(ZeroMarker *marker, Lexeme value)
{
    Level *level = level_of(marker);
    if (!level || level->wrapping || !value.length || lexeme_is_one_of(value, "{}.,;)]#"))
        return;
    insert(marker, value.at, "WRITTEN(");
    level->wrapping = true;
}

static void end_wrap(ZeroMarker *marker, Lexeme last)
{
    Level *level = level_of(marker);
    if (level && level->wrapping) {
        insert(marker, last.at + last.length, ")");
        level->wrapping = false;
    }
}

static void enter(ZeroMarker *marker, Lexeme before, Lexeme bracket)
{
    const Level *outer = level_of(marker);
    Inside inside = INSIDE_OTHER;
    bool follows_term = lexeme_is(before, "=")
                            ? marker->term_depth == marker->depth
                            : lexeme_is(before, ")") && marker->is_cast && marker->term_depth == marker->depth + 1;
    if (lexeme_is(bracket, "(") && lexeme_is(before, "mix"))
        inside = INSIDE_TERMS;
    else if (lexeme_is(bracket, "{") && follows_term)
        inside = marker->is_array ? INSIDE_TERMS : INSIDE_TERM;
    else if (lexeme_is(bracket, "{") && outer && outer->inside == INSIDE_TERMS)
        inside = INSIDE_TERM;
    marker->is_array |= lexeme_is(bracket, "[") && marker->term_depth == marker->depth;
    if (lexeme_is(before, ")"))
        marker->term_depth = -1;
    marker->depth++;
    if (level_of(marker))
        *level_of(marker) = (Level){.inside = inside};
}

static void take(ZeroMarker *marker, Lexeme before, Lexeme now)
{
    Level *level = level_of(marker);
    Lexeme next = lexeme_after(now);
    if (lexeme_is_one_of(now, ",;)]}"))
        end_wrap(marker, before);
    if (lexeme_is_one_of(now, "([{")) {
        enter(marker, before, now);
    } else if (lexeme_is_one_of(now, ")]}")) {
        marker->depth -= marker->depth > 0;
    } else if (lexeme_is(now, ";")) {
        marker->term_depth = -1;
    } else if (lexeme_is(now, "Term")) {
        marker->term_depth = marker->depth;
        marker->is_cast = lexeme_is_one_of(next, ")[");
        marker->is_array = false;
    } else if (lexeme_is(now, ",") && level) {
        marker->is_array &= marker->term_depth != marker->depth;
        if (level->inside == INSIDE_TERM && ++level->member == SCALE_MEMBER)
            begin_wrap(marker, next);
    } else if ((lexeme_is(before, ".") || lexeme_is(before, "->")) && lexeme_is(next, "=") && level) {
        level->member = lexeme_is(now, "x") ? 0 : lexeme_is(now, "weight") ? 1 : SCALE_MEMBER;
        if (lexeme_is(now, "scale"))
            begin_wrap(marker, lexeme_after(next));
    }
}

char *explicit_zero_mark(const char *text)
{
    ZeroMarker marker = {.copied = text, .term_depth = -1};
    Lexeme before = {text, 0};
    const char *line_end = NULL; // of the directive that we are in
    for (Lexeme now = lexeme_after(before); now.length; before = now, now = lexeme_after(now)) {
        if (line_end && now.at > line_end) {
            end_wrap(&marker, before);
            line_end = NULL;
        }
        if (lexeme_is(now, "#") && !line_end)
            line_end = directive_end(now.at);
        take(&marker, before, now);
    }
    end_wrap(&marker, before);
    buffer_puts(&marker.out, marker.copied);
    return buffer_take(&marker.out);
}
