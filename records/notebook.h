// The lab's notebook: beliefs with their evidence, and the plan, in Markdown. It lies among the results, where no git
// command reverts it. The user may edit it at any time, so it is read afresh for each use. Earlier versions are kept.
#pragma once

#include "base/buffer.h"
#include "base/sha256.h"

#include <stdbool.h>

#define NOTEBOOK_FILE "notebook.md" // in the folder of all datasets' results
enum { NOTEBOOK_MAX_BYTES = 16 * 1024, NOTEBOOK_VERSION_DIGITS = 12 };

extern const char notebook_blank[];

char *notebook_path(void); // of the current folder's lab; the caller frees it
// The text, as UTF-8 with LF line ends, which the caller frees. A missing file gives notebook_blank. A user's editor
// may have made it longer than the limit, or put control characters in it.
int notebook_read(char **out, const char *path, Error *err);
// Appends a text, printable and cut to the limit, with a line that says so.
void notebook_append_bounded(Buffer *out, const char *text);
Digest notebook_version(const char *text); // its first NOTEBOOK_VERSION_DIGITS

// Writes the new text to `out`.
typedef int NotebookChange(Buffer *out, const char *text, const void *context, Error *err);
// Writers take turns, and the file is replaced whole. It may not grow past the limit.
int notebook_change(const char *path, NotebookChange *change, const void *context, Error *err);
