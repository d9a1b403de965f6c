#include "backends/cuda/formula/fused_layout.h"

#include <string.h>
#include <sys/param.h>

#define APART(reason) "the formula is a pass of its own, as " reason

enum { BF16_BYTES = 2, PANEL_COLS = 64, PANEL_BYTES = 16 * PANEL_COLS * BF16_BYTES, STAGE_BYTES = 48 << 10 };
// With more panels than the usual for each warp, the ring loses a stage.
enum { USUAL_PANELS = 2, MAX_PANELS = 5, USUAL_STAGES = 4 };
enum { MMA_STAGES = 3, MMA_STAGE_BYTES = 16 << 10 };
// A longer program would hold up the tensor cores for more time than a pass takes, and compile slowly.
enum { MAX_VARYING_NODES = 64 };

static const char *check_nodes(FusedLayout *l, const Program *program)
{
    NodeSet by_row;
    int varying = 0;
    program_find_varying(by_row, program);
    l->span = 1;
    for (int id = 1; id <= program->node_count; id++) {
        const FormulaNode *node = &program->nodes[id];
        int channels = is_reduction(node) ? program->width / node->groups : PANEL_COLS;
        if (node->shift)
            return APART("it has prev()");
        if (channels != 32 && channels != 64 && channels != 128)
            return APART("it reduces over other than 32, 64 or 128 channels");
        l->span = MAX(l->span, channels / PANEL_COLS);
        varying += by_row[id];
    }
    return varying > MAX_VARYING_NODES ? APART("it is long") : NULL;
}

// Finds the slots that are the matmul's result. False if one lies in it in any other way.
static bool find_halves(FusedLayout *l, const MatmulArgs *matmul)
{
    const Program *program = matmul->formulas->program;
    for (int i = 0; i < program->slot_count; i++) {
        uintptr_t place = (uintptr_t)matmul->formulas->arrays[i] - (uintptr_t)matmul->c;
        uintptr_t half_bytes = (uintptr_t)program->width * BF16_BYTES;
        l->half_of[i] = -1;
        if (place >= (uintptr_t)(matmul->m * matmul->n * BF16_BYTES))
            continue;
        if (place % half_bytes || place / half_bytes >= (uintptr_t)l->halves ||
            program->slots[i].type != SLOT_ACTIVATION || program->slots[i].cols != program->width ||
            l->placement.strides[i] != matmul->n)
            return false;
        l->half_of[i] = (int)(place / half_bytes);
    }
    return true;
}

static bool suits_copy_engine(const FusedLayout *l, const Program *program, int slot)
{
    return program->slots[slot].per_row && program->slots[slot].type == SLOT_ACTIVATION &&
           l->placement.aligned >> slot & 1;
}

static void add_array(int *arrays, int *count, int array)
{
    arrays[MIN(*count, FUSED_MAX_ARRAYS - 1)] = array;
    ++*count;
}

// Which share of the columns of `narrowed` the slot is, or -1.
static int narrowed_share(const MatmulArgs *matmul, int slot)
{
    int width = matmul->formulas->program->width;
    for (int share = 0; share * width < matmul->narrowed.cols; share++)
        if (matmul->formulas->arrays[slot] ==
            (const char *)matmul->narrowed.x + (size_t)share * (size_t)width * BF16_BYTES)
            return share;
    return -1;
}

static const char *list_arrays(FusedLayout *l, const MatmulArgs *matmul)
{
    const Program *program = matmul->formulas->program;
    bool unwanted[2] = {matmul->c_is_scratch, matmul->c_is_scratch};
    for (int i = 0; i < program->slot_count; i++)
        if (program_loads(program, i) && l->half_of[i] < 0 && suits_copy_engine(l, program, i))
            add_array(l->inputs, &l->input_count, i);
    for (int i = 0; i < program->store_count; i++) {
        int slot = program->stores[i].slot;
        if (!program->slots[slot].per_row) {
            sums_add(&l->sums, program, slot, l->warps, program->slots[slot].cols == 1 ? 1 : program->width);
            continue;
        }
        if (store_is_narrow(program, &program->stores[i]))
            continue;
        if (!suits_copy_engine(l, program, slot))
            return APART("it has an unaligned result");
        int share = narrowed_share(matmul, slot);
        if (share >= 0)
            l->narrowed[share] = i;
        else
            add_array(l->outputs, &l->output_count, i);
        if (l->half_of[slot] >= 0)
            unwanted[l->half_of[slot]] = true;
    }
    for (int half = 0; half < l->halves; half++)
        if (!unwanted[half])
            add_array(l->outputs, &l->output_count, -1 - half);
    return NULL;
}

static void fill_shared_memory(FusedLayout *l)
{
    if (!l->hopper) { // the panels take over the stages' memory
        l->stages = MMA_STAGES;
        l->shared_bytes = MMA_STAGES * MMA_STAGE_BYTES;
        return;
    }
    l->copies = l->sets == 1 && l->span == 1 && l->outputs[l->output_count - l->halves] < 0;
    l->stages = USUAL_STAGES - (l->panels > USUAL_PANELS);
    l->shared_bytes = l->stages * (STAGE_BYTES + 16) + l->warps * (l->panels * PANEL_BYTES + 8) + 8 + 1024;
}

// Where a tenth or more of the wide tiles would lie past the edge, as at a width of 640.
static bool takes_tall_tiles(const MatmulArgs *matmul)
{
    return !matmul->a8.format && matmul->n == matmul->formulas->program->width &&
           10 * roundup(matmul->n, 128) <= 9 * roundup(matmul->n, 256);
}

const char *fused_layout_choose(FusedLayout *out, const MatmulArgs *matmul, bool hopper)
{
    const FormulaArgs *args = matmul->formulas;
    const Program *program = args->program;
    memset(out, 0, sizeof *out); // its bytes name the kernel
    if (matmul->formula_count > 1 || matmul->epilogue != EPILOGUE_NONE || matmul->add ||
        matmul->narrowed.cols > 2 * program->width || matmul->a_transposed || matmul->scale != 1 || matmul->k % 8 ||
        args->batch || args->only_rows || args->row_list)
        return APART("the matmul has other work to do");
    out->placement = placement_of(args);
    out->placement.approximate = true;
    out->hopper = hopper;
    out->threads = hopper ? 384 : 128;
    out->warps = hopper ? 8 : 4;
    out->tile_rows = hopper && takes_tall_tiles(matmul) ? 256 : 128;
    out->tile_cols = hopper && !takes_tall_tiles(matmul) ? 256 : 128;
    out->blocks_per_sm = hopper ? 1 : 2;
    out->b_transposed = matmul->b_transposed;
    out->a_format = matmul->a8.format;
    out->narrowed_format = matmul->narrowed.y.fp8.format;
    out->narrowed_count = matmul->narrowed.cols / program->width;
    out->halves = matmul->n == program->width ? 1 : 2;
    if (program->width % 8 || (int64_t)out->halves * program->width != matmul->n || !find_halves(out, matmul))
        return APART("it covers a part of the matmul");
    const char *obstacle = check_nodes(out, program);
    if (obstacle || (obstacle = list_arrays(out, matmul)))
        return obstacle;
    if (out->output_count > FUSED_MAX_ARRAYS)
        return APART("it has too many tensors");
    int each = out->span * MAX(out->input_count, out->output_count);
    out->sets = out->input_count || 2 * each <= MAX_PANELS ? 2 : 1;
    out->panels = out->sets * each;
    if (out->panels > MAX_PANELS || out->span * out->halves > 2)
        return APART("it has too many tensors");
    fill_shared_memory(out);
    return NULL;
}
