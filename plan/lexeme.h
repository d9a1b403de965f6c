// C's tokens, closely enough for the passes that an experiment's source takes before the compiler.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    const char *at;
    size_t length; // 0 at the end
} Lexeme;

// The first of a text follows (Lexeme){text, 0}. Comments are skipped.
Lexeme lexeme_after(Lexeme last);
bool lexeme_is(Lexeme lexeme, const char *text);
bool lexeme_is_one_of(Lexeme lexeme, const char *characters);
// The end of the #define that starts here, or of any other line that backslashes continue.
const char *directive_end(const char *at);
