// The archive in forms that other tools read, as JSON Lines on standard output. See docs/kernels.md.
#pragma once

#include "kernel_search/search/archive.h"

#define EXPORT_FORMATS "sakana|chat|groups"

// Returns the number of rows.
int archive_export(const Archive *archive, const char *format);
