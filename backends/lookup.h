// The kernels that read tables. backends/kernels.h has the conventions.
#pragma once

#include "backends/fp8_tensor.h"

#include <stdbool.h>
#include <stdint.h>

enum { MAX_LOOKUPS_AT_ONCE = 4, MAX_LOOKUP_HASHES = 8, MAX_LOOKUP_PIECE = 64 };

// y[t,:] = gates[t, group of the channel] * signs * table[ids[t],:], plus y's old value if `accumulate`.
// With several hashes, each fills an equal share of the channels from a row of its own. No row serves two hashes.
typedef struct LookupArgs {
    int64_t tokens;
    int width, groups;    // groups is 0 without gates; width / groups is a multiple of 8
    int more_hashes;      // beyond the first; width / hashes is a multiple of 8
    int64_t stride;       // of y and dy, in elements
    const int32_t *ids;   // [hashes, tokens]
    const int32_t *signs; // [tokens], keys for lookup_signs; or NULL for 1
    const void *table;    // [rows, width / hashes]
    const float *gates;   // [tokens, groups], or NULL for 1
    void *y;
    bool accumulate;
    // One more of the same tokens and width, or NULL. Forward, it has the same y, and accumulates in the same pass.
    // Backward, any number follow in turn, alike in having gates and in dy's format.
    const struct LookupArgs *next;
    const int32_t *order; // backward: [hashes, tokens], the positions, stably sorted by id
    const void *dy;
    Fp8 dy8; // E5M2 or none
    float *dtable;
    float *dgates; // written, with gates: [tokens, width / lookup_piece()]. Those within a group add up to its gradient
    // [hashes, tokens]: each id's own row of dtable, or its complement if the row is new; or NULL for the id itself
    const int32_t *places;
    bool replaces; // new rows are written, and not added to
} LookupArgs;

#ifdef __CUDACC__
#define ON_DEVICE __host__ __device__
#else
#define ON_DEVICE
#endif

ON_DEVICE static inline int lookup_row(int32_t place)
{
    return place < 0 ? ~place : place;
}

// So many channels share a hash and a gate.
ON_DEVICE static inline int lookup_piece(const LookupArgs *args)
{
    int group = args->groups ? args->width / args->groups : 0;
    int sizes = args->width / (args->more_hashes + 1) | group | MAX_LOOKUP_PIECE;
    return sizes & -sizes;
}

// Bit i is set if channel `first` + i is negated, for i below 8; `first` is a multiple of 8.
// Saved tables depend on this, so it can never change.
ON_DEVICE static inline uint32_t lookup_signs(int32_t key, int first)
{
    uint32_t x = (uint32_t)key + (uint32_t)first * 0x9e3779b9U;
    x = (x ^ x >> 16) * 0x21f0aaadU;
    x = (x ^ x >> 15) * 0x735a2d97U;
    return x >> 24;
}
