// The gauge's readings as a table by kind of weight and by layer, whose length does not grow with the model; and whole.
#pragma once

#include "base/buffer.h"
#include "base/json.h"
#include "engine/gauge.h"

enum { MAX_NORMS_COLUMNS = 4 };

// Only the last reading may be one with no update. The text has no newline at its end.
void norms_append_table(Buffer *out, const Reading *const *readings, int count);
// An object, which the caller releases.
cJSON *norms_to_json(const Reading *reading);
