// Packed rows of a split, in a fixed order, made ahead of their use on a thread of the loader's own.
#pragma once

#include "data/dataset.h"

typedef struct {
    Split split;
    int seq;           // a row has seq + 1 tokens
    int ahead_rows;    // how many rows to keep ready
    int64_t skip_rows; // start after this many, as a resumed run does
} LoaderOptions;

// How far into its split a loader has come.
typedef struct {
    int epoch;     // the latest pass that a row has drawn on, counted from 1
    double passes; // the text used up, cropped text included, as a multiple of the split's
    bool ended;    // the split is scored once, and the rows from here on are padding
} ReadPlace;

typedef struct Loader Loader;

// The dataset must outlive the loader.
int loader_open(Loader **out, const Dataset *dataset, LoaderOptions options, Error *err);
// Fills rows[count][seq + 1], and gives the place after the last of them. The rows do not depend on how they are
// divided among calls. A published dataset is packed as the original does. Any other loses no text, and its val and
// heldout end after one pass (data/packer.h).
int loader_next(Loader *loader, int32_t *rows, int count, ReadPlace *place, Error *err);
void loader_close(Loader *loader);
