// The datasets that have names.
#pragma once

#include "prepare/readers/readers.h"

#define SAMPLE_DATASET "sample"
#define CONVERTED_REVISION "refs/convert/parquet" // the hub's own Parquet copy of a dataset

enum { FIRST_LEAST_SCORE = 3 }; // the filter of a stored dataset whose manifest names none

typedef struct {
    const char *name, *about;
    const char *repo; // on Hugging Face; NULL for the sample
    const char *revision, *folder, *column;
    RowFilter filter;
    // If given, this file is the validation split, that one the held-out split, and each other file one training shard.
    const char *val_file, *heldout_file;
} CatalogueEntry;

extern const CatalogueEntry catalogue[]; // ends with a NULL name

const CatalogueEntry *catalogue_find(const char *name);
