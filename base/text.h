// Small jobs on text: numbers, UTF-8, spelling suggestions, and making other people's text safe to show.
#pragma once

#include "base/buffer.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

// True if the whole text is one decimal integer, or one finite number.
bool text_to_int(int64_t *out, const char *text);
bool text_to_double(double *out, const char *text);
bool text_starts_with(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);
bool text_lists(const char *spaced_names, const char *name); // the names are each between spaces, as in " a b "

// The length of the valid UTF-8 sequence at `text` (1 to 4), or 0 if there is none.
int utf8_decode(uint32_t *code, const char *text, size_t size);
// A surrogate, or a code past U+10FFFF, becomes U+FFFD.
void utf8_append(Buffer *out, uint32_t code);
// The code that two UTF-16 units spell together, or 0 if they are no surrogate pair.
uint32_t utf16_pair(uint32_t high, uint32_t low);

// Appends valid UTF-8 with no control characters, so that it cannot steer a terminal. Tabs and line breaks are kept
// if `multiline`, and become spaces otherwise.
void text_append_printable(Buffer *out, const char *text, bool multiline);
void text_print(FILE *out, const char *text); // the same, multiline, to a stream, at once
// The same on one line, in at most `max_bytes` (3 or more). A text that was cut ends in "...".
void text_append_clipped(Buffer *out, const char *text, size_t max_bytes);
// Appends the text as one word of a POSIX shell, quoted only if it has to be.
void text_append_shell_word(Buffer *out, const char *text);

// Finds the likeliest intended word: start as {.word = typed}, offer each candidate, and read `best` (NULL if none
// is close).
typedef struct {
    const char *word, *best;
    int distance;
} Suggestion;
void suggestion_offer(Suggestion *suggestion, const char *candidate);
