#include "backends/cuda/formula/fused.h"

#include "backends/cuda/formula/fused_layout.h"
#include "backends/cuda/formula/pass.h"
#include "backends/cuda/mma/matrix.h"

typedef union {
    EncodedMap encoded; // for Hopper
    ByteMatrix matrix;
} TensorMap;
#include "backends/cuda/formula/fused_params.h"

#include <sys/param.h>

_Static_assert((int)FUSED_MAX_MAPS == (int)FUSED_MAX_ARRAYS, "the kernel takes a map for each array");

static const char *find_module(const Module **out, FusedLayout *layout, FormulaCard *card, const MatmulArgs *matmul)
{
    const char *obstacle = fused_layout_choose(layout, matmul, card->hopper);
    if (obstacle)
        return obstacle;
    if ((size_t)(layout->sums.block_floats * card->sms * layout->blocks_per_sm) * sizeof(float) > card->workspace_bytes)
        return "the formula is a pass of its own, as it learns too many vectors";
    const Program *program = matmul->formulas->program;
    Digest key = module_key(&program->key, layout, sizeof *layout);
    if (!(*out = modules_find(card, &key)))
        *out = modules_note(
            card, (Module){key, fused_source(program, layout), layout->threads, .shared_bytes = layout->shared_bytes});
    totals_foresee(card, &layout->sums);
    return NULL;
}

const char *fused_foresee(const Module **out, FormulaCard *card, const MatmulArgs *matmul)
{
    FusedLayout layout;
    return find_module(out, &layout, card, matmul);
}

// A bf16 matrix, to be moved in panels of `box_rows` rows.
typedef struct {
    const void *start;
    int64_t rows, cols, stride;
    int box_rows;
} Matrix;

static int encode(TensorMap *out, const FormulaCard *card, Matrix matrix)
{
    if (!card->hopper) {
        out->matrix =
            (ByteMatrix){(char *)matrix.start, (int)matrix.rows, 2 * (int)matrix.cols, 2 * (int)matrix.stride};
        return 0;
    }
    enum { BFLOAT16 = 9, SWIZZLE_128_BYTES = 3, FETCH_128_BYTES = 2 }; // from cuda.h
    const uint64_t sizes[] = {(uint64_t)matrix.cols, (uint64_t)matrix.rows}, row_bytes = 2 * (uint64_t)matrix.stride;
    const uint32_t box[] = {64, (uint32_t)matrix.box_rows}, steps[] = {1, 1};
    return card->driver.encode_map(&out->encoded, BFLOAT16, 2, (uintptr_t)matrix.start, sizes, &row_bytes, box, steps,
                                   0, SWIZZLE_128_BYTES, FETCH_128_BYTES, 0);
}

static Matrix slot_matrix(const FusedLayout *l, const FormulaArgs *args, int slot)
{
    return (Matrix){args->arrays[slot], args->rows, args->program->width, l->placement.strides[slot], 16};
}

// Places in FP8 matrices count pairs of columns.
static int64_t depth_of(const MatmulArgs *m)
{
    return m->a8.format ? m->k / 2 : m->k;
}

static const float *unit_of(Fp8 fp8)
{
    return fp8.format ? &fp8.scale->unit : NULL;
}

static int encode_all(FusedParams *p, const FormulaCard *card, const FusedLayout *l, const MatmulArgs *m)
{
    const Program *program = m->formulas->program;
    int64_t k = depth_of(m), b_rows = m->b_transposed ? m->n : k, b_cols = m->b_transposed ? k : m->n;
    int status = encode(&p->a, card, (Matrix){m->a, m->m, k, k, l->tile_rows});
    status = status ? status : encode(&p->b, card, (Matrix){m->b, b_rows, b_cols, b_cols, 64});
    for (int i = 0; i < l->input_count && !status; i++)
        status = encode(&p->inputs[i], card, slot_matrix(l, m->formulas, l->inputs[i]));
    for (int i = 0; i < l->output_count && !status; i++) {
        int64_t half = -1 - l->outputs[i];
        status = encode(&p->outputs[i], card,
                        half >= 0 ? (Matrix){(uint16_t *)m->c + half * program->width, m->m, program->width, m->n, 16}
                                  : slot_matrix(l, m->formulas, program->stores[l->outputs[i]].slot));
    }
    return status;
}

int fused_launch(FormulaCard *card, const MatmulArgs *matmul, int variant, Error *err)
{
    FusedLayout layout;
    const Module *module = NULL;
    find_module(&module, &layout, card, matmul);
    if (modules_load(card, err) < 0)
        return -1;
    int cluster = card->hopper && variant == 0 ? 2 : 1, across = (int)howmany(matmul->n, layout.tile_cols);
    int tiles = across * (int)howmany(matmul->m, (int64_t)layout.tile_rows * cluster);
    int blocks = MIN(card->sms * layout.blocks_per_sm / cluster, tiles) * cluster;
    FusedParams p = {.grid = {cluster, (int)howmany(depth_of(matmul), 64), across, .tiles = tiles},
                     .a_unit = unit_of(matmul->a8),
                     .b_unit = unit_of(matmul->b8),
                     .narrowed_unit = unit_of(matmul->narrowed.y.fp8),
                     .formula = formula_params(card, matmul->formulas)};
    for (int64_t i = 0; i < layout.narrowed_count; i++)
        p.narrowed[i] = (char *)matmul->narrowed.y.bytes + i * matmul->formulas->program->width;
    int status = encode_all(&p, card, &layout, matmul);
    if (status == 0 && layout.sums.block_floats > (int64_t)layout.sums.count * layout.warps) // not scalars alone
        status = card->driver.set_bytes_in((uintptr_t)card->workspace, 0,
                                           (size_t)(blocks * layout.sums.block_floats) * sizeof(float), card->stream);
    if (driver_check(&card->driver, status, "preparing a formula's matmul", err) < 0 ||
        module_launch(card, module, (int64_t[]){blocks, 1, 1}, cluster, &p, err) < 0)
        return -1;
    return totals_launch(card, &p.formula, matmul->formulas->program, &layout.sums, blocks, 1, err);
}
