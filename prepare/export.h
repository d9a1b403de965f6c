// Gives other programs the rows that the trainer sees, as NumPy files.
#pragma once

#include "data/dataset.h"

// Writes SPLIT.npy (uint16, [rows, seq + 1]), token_bytes.npy and token_bytes_exact.npy (int32, [vocab]) in `dir`.
// If one of them is there with other contents, nothing is written, unless `replace` is set.
int export_rows(const char *name, const char *dir, Split split, int64_t rows, int seq, bool replace, Error *err);
