// One pass over a matrix of [rows, width]: loads, arithmetic within each row, and stores. A backend runs it, by
// interpreting it or by generating a kernel from it. It holds numbers alone, and nothing of a formula's text.
#pragma once

#include "base/error.h"
#include "base/sha256.h"
#include "formula/graph.h"

enum { PROGRAM_MAX_SLOTS = 64, PROGRAM_MAX_NODES = 1024 };

typedef enum { SLOT_ACTIVATION, SLOT_FP32, SLOT_INT32 } SlotType; // the last is only loaded

// The shape of an array that a program reads or writes. `cols` divides the width, and the array is stretched to fill
// it: channel c has element c / (width / cols), or if it is `tiled`, c % cols.
typedef struct {
    SlotType type;
    int cols;
    bool per_row; // [rows, cols]; else one [cols] for all rows
    bool tiled;
} ProgramSlot;

// Into a slot with a row for each row, this writes the node's value, which must be the same in all channels of an
// element. Into any other, which must be fp32, it adds the sum over all rows and all channels of each element.
// A row's stores follow all of its loads, so a program may work in place on what it does not shift.
typedef struct {
    int node, slot;
} ProgramStore;

typedef struct {
    int width, node_count, slot_count, store_count;
    ProgramSlot slots[PROGRAM_MAX_SLOTS];
    ProgramStore stores[PROGRAM_MAX_SLOTS];
    Digest key;          // of all the rest
    FormulaNode nodes[]; // from 1; each is needed, and only leaves are shifted
} Program;

// A program in the making. Start it as {graph}.
typedef struct {
    FormulaGraph *graph;
    int slot_count, store_count;
    ProgramSlot slots[PROGRAM_MAX_SLOTS];
    ProgramStore stores[PROGRAM_MAX_SLOTS];
    bool factors_sums; // by formula_factor_sum, which changes how they round
} ProgramDraft;

// Each gives the slot's number. Slots past the limit make program_build fail.
int program_add_slot(ProgramDraft *draft, ProgramSlot slot);
int program_add_store(ProgramDraft *draft, ProgramSlot slot, int node);
// A store of an operand's gradient, from its shares (formula/derive.h), plus `so_far` unless that is 0.
int program_add_gradient(ProgramDraft *draft, ProgramSlot operand, int shares, int so_far);
// The caller frees *out.
int program_build(Program **out, const ProgramDraft *draft, Error *err);
// Whether any node loads the slot. If none does, its pointer may be NULL.
bool program_loads(const Program *program, int slot);
// Sets by_row[id] for each node: whether its value differs from row to row.
void program_find_varying(bool *by_row, const Program *program);

// Where a program's arrays are.
typedef struct {
    const Program *program;
    int64_t rows;
    int seq; // rows of a sequence, which shifts do not leave
    void *arrays[PROGRAM_MAX_SLOTS];
    int64_t strides[PROGRAM_MAX_SLOTS]; // between rows, in elements; 0 is the slot's cols
    const uint32_t *seeds;              // one for each sequence, if the program has a FORMULA_RANDOM
    // Many matrices of `rows` rows in one launch, each with sums of its own. With a batch, `arrays` is not read.
    int batch;                 // or 0
    void *const *batch_arrays; // device: [batch][program->slot_count]
    const float *only_rows;    // device: [rows], or NULL. A row whose value here is 0 is skipped. No batch, no sums
    // Or in its place, on the device: [rows] of 1 + the row that the `listed` slots use instead, each at most once; or
    // of 0 to skip. No batch, no sums, no shifts.
    const int32_t *row_list;
    uint64_t listed; // a bit for each slot
} FormulaArgs;
