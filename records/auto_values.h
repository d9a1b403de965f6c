// A commit's config.h is as the user wrote it, AUTO and all. What the run made of it on its card is in the commit's
// message, as lines `Auto-value: DEPTH=8` and `Auto-range: DEPTH=1..4`, so that the commit always gives the same plan.
#pragma once

#include "base/buffer.h"
#include "plan/source.h"

// A source in both forms. Release with source_forms_free; {0} is fine.
typedef struct {
    Source written, resolved;
} SourceForms;
void source_forms_free(SourceForms *forms);

// In a source that was made from origin->resolved, puts back each AUTO and range that it did not change.
void auto_values_restore(Source *source, const SourceForms *origin);
// The reverse: gives each AUTO, and each range that is as in origin->written, its form in origin->resolved.
void auto_values_fill(Source *source, const SourceForms *origin);
// The value that an AUTO setting was given, or 0 if it is not AUTO.
int auto_value_of(const SourceForms *forms, const char *name);
// Appends the lines that lead from one form to the other.
void auto_values_describe(Buffer *out, const SourceForms *forms);
// Follows those of a message's lines.
int auto_values_apply(Source *source, const char *message, Error *err);
