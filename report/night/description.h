// What a description in a results file says was changed. Such files hold no diffs, and a description is free text, so
// only plain statements are read: "NAME A -> B" with any arrow, "NAME from A to B", "NAME to B" and "NAME=B".
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { DESCRIPTION_MOST_CHANGES = 16 };

typedef struct {
    const char *text;
    size_t size;
} Span;

typedef struct {
    Span name, from, to; // `from` may be empty, and so is `to` if the text gives two
} StatedChange;

// The spans point into the text.
typedef struct {
    StatedChange changes[DESCRIPTION_MOST_CHANGES];
    int count;
    bool more; // it tells of other changes too
} Statement;

Statement description_read(const char *text);
// True if, outside its reasons and its stated changes, it speaks of this setting, which it may then have changed.
bool description_alludes_to(const char *text, const char *name);
