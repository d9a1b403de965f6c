// The short answer: how each night stands.
#pragma once

#include "report/night/night.h"

typedef struct {
    int columns;
    bool colour;
} TextStyle;

// Appends lines that are safe for a terminal.
void status_append(Buffer *out, const Nights *nights, TextStyle style);
// The caller releases both results. docs/reports.md lists the keys.
cJSON *status_to_json(const Nights *nights);
cJSON *night_to_json(const Night *night);
// Adds printable UTF-8, or null for "". JSON escapes only some control characters, and it goes to terminals too.
void status_add_text(cJSON *object, const char *key, const char *text);
