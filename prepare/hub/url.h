// Web addresses for the hub. Returned texts are the caller's to free.
#pragma once

#include "base/buffer.h"

#include <stdbool.h>

// Without a slash at its end.
char *hub_endpoint(void);
// The address that `reference`, which may be relative, means on the page at `base`; NULL if it is none.
char *url_resolve(const char *base, const char *reference);
// Whether scheme, host and port are all the same.
bool url_same_origin(const char *a, const char *b);
void url_append_escaped(Buffer *out, const char *text, bool keep_slashes);
