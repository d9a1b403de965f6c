// The markers that other programs put between documents, such as <|endoftext|>.
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { MARKER_MARGIN_BYTES = 256 }; // more than marker_find looks at on either side of where one starts

typedef struct {
    size_t start; // where the document before it ends
    size_t end;   // where the next begins: after the marker, and the rest of its line if that is blank
} Marker;

// Finds the first that starts before `limit`, in a text that starts a document. One in quotes is only mentioned, and
// does not count.
bool marker_find(Marker *out, const char *text, size_t size, size_t limit);
