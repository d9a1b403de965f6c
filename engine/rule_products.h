// A rule's calls of matmul() and qr(), and the buffers that they work on. Private to engine/rule_batch.c.
#pragma once

#include "engine/rule_batch.h"

// Each is [matrices, rows, cols] of its own span, with both sides padded with zeros to multiples of 8.
typedef struct {
    void *buffers[RULE_MAX_BUFFERS];
} ProductMemory;

ProductMemory products_carve(Carver *carver, const RuleBatch *batch);
void *products_find(const ProductMemory *memory, const RuleBatch *batch, int buffer, int matrix);
int products_stride(const RuleBatch *batch, RuleSpan span);

// Some of a batch's matrices.
typedef struct {
    const RuleBatch *batch;
    const ProductMemory *memory;
    Launcher *launcher;
    int first, count;
} ProductRange;

// Before the first pass: zeroes the padding.
void products_clear(ProductRange range);
// Launches the calls that wait for just so many passes. `numbers` are the rule's, on the device.
void products_launch(ProductRange range, int passes_done, const float *numbers);
