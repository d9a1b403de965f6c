// A text as it is compared with others: its letters and digits alone, in one case. Spacing, line breaks, punctuation
// and markup's signs then make no difference, and a script without spaces needs no rule of its own.
#pragma once

#include "base/buffer.h"

#include <stdint.h>

// What each character below U+10000 is written as: 0 for nothing, else one byte or two.
typedef struct {
    uint16_t spellings[1 << 16];
} Letters;

int letters_fill(Letters *out, Error *err);
// Replaces the contents of `out`. A letter of an alphabet takes one byte, and any other two, so that a byte says about
// as much in every script. A text without letters is kept, less its white space.
void letters_of(Buffer *out, const Letters *letters, const char *text, size_t size);
