// How a generated kernel spreads a program over threads.
//
// A segment is the shortest run of channels that no reduction or narrow store reaches out of. Usually a team of threads
// holds a segment in registers, for a few rows at a time. If it is too long for that, a block loops over a whole row,
// once for each reduction and once more for the stores.
#pragma once

#include "backends/cuda/formula/params.h"
#include "backends/cuda/formula/writer.h"

// Where a kernel leaves the parts of its sums over rows.
typedef struct {
    int count;
    int64_t block_floats;
    Total totals[PROGRAM_MAX_SLOTS];
} Sums;
void sums_add(Sums *sums, const Program *program, int slot, int parts, int entries);
const Total *sums_find(const Sums *sums, int slot);

typedef struct {
    Placement placement;
    bool loops;
    int vector;        // channels that a thread holds
    int segment, team; // channels and threads; the team is a power of two or whole warps
    int across, down;  // a block's threads along a row, and the rows that lie side by side in it
    int threads;       // of a block, with idle ones that fill its last warp
    int column_blocks;
    int unroll; // neighbouring rows that a thread holds; it divides the sequence's length where that matters
    Sums sums;
    int64_t table_at; // a looping block keeps a float for each group among its sums' parts, from here on
} RowLayout;

void row_layout_choose(RowLayout *out, const FormulaArgs *args);
// Whether the store has fewer elements in each row than there are channels.
bool store_is_narrow(const Program *program, const ProgramStore *store);

// The kernel's source, which the caller frees. Its grid is [rows, column_blocks, batch].
char *row_source(const Program *program, const RowLayout *layout);
