// Matrix matmuls, as tiles of the result: each is one single-threaded BLAS call, and then the epilogue.
#include "backends/cpu/kernels.h"
#include "backends/fp8.h"
#include "base/memory.h"

#include <cblas.h>
#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

enum { LARGE_TILE = 256, SMALL_TILE = 128, ENOUGH_TILES = 8 };

typedef struct {
    int64_t matrix, row, col;
    int rows, cols;
} Tile;

VECTORISED static void relu2(int n, float *y, const float *x, float threshold)
{
#pragma omp simd
    for (int i = 0; i < n; i++)
        y[i] = x[i] < threshold ? 0 : (x[i] - threshold) * (x[i] - threshold);
}

VECTORISED static void relu2_backward(int n, float *dx, const float *dy, const float *y)
{
#pragma omp simd
    for (int i = 0; i < n; i++)
        dx[i] = dy[i] * 2 * sqrtf(y[i]);
}

static void multiply_tile(const MatmulArgs *p, Tile tile, float *sums)
{
    const float *a = row_of(p->a, tile.matrix, p->m * p->k) + tile.row * (p->a_transposed ? 1 : p->k);
    const float *b = row_of(p->b, tile.matrix, p->k * p->n) + tile.col * (p->b_transposed ? p->k : 1);
    if (p->m == 1 && p->b_transposed) { // sgemm would first copy b
        cblas_sgemv(CblasRowMajor, CblasNoTrans, tile.cols, p->k, p->scale, b, p->k, a, 1, 0, sums, 1);
        return;
    }
    cblas_sgemm(CblasRowMajor, p->a_transposed ? CblasTrans : CblasNoTrans, p->b_transposed ? CblasTrans : CblasNoTrans,
                tile.rows, tile.cols, p->k, p->scale, a, p->a_transposed ? p->m : p->k, b,
                p->b_transposed ? p->k : p->n, 0, sums, tile.cols);
}

static void store_tile(const MatmulArgs *p, Tile tile, const float *sums)
{
    for (int i = 0; i < tile.rows; i++) {
        int64_t offset = (tile.matrix * p->m + tile.row + i) * p->n + tile.col;
        const float *sum = row_of(sums, i, tile.cols);
        float *c = (float *)p->c + offset;
        if (p->epilogue == EPILOGUE_RELU2)
            relu2(tile.cols, c, sum, p->threshold);
        else if (p->epilogue == EPILOGUE_RELU2_BACKWARD)
            relu2_backward(tile.cols, c, sum, (const float *)p->activated + offset);
        else if (p->add && p->add_scale != 0)
            vector_scale_add(tile.cols, c, p->add_scale, (const float *)p->add + offset, sum);
        else
            vector_scale_add(tile.cols, c, 1, sum, NULL);
    }
}

void cpu_multiply(const MatmulArgs *args)
{
    bool is_large = args->batch * howmany(args->m, LARGE_TILE) * howmany(args->n, LARGE_TILE) >= ENOUGH_TILES;
    int side = is_large ? LARGE_TILE : SMALL_TILE;
#pragma omp parallel
    {
        float *sums = xmalloc(sizeof(float) * side * side);
#pragma omp for collapse(3) schedule(dynamic)
        for (int matrix = 0; matrix < args->batch; matrix++)
            for (int64_t row = 0; row < args->m; row += side)
                for (int64_t col = 0; col < args->n; col += side) {
                    Tile tile = {matrix, row, col, MIN(side, args->m - row), MIN(side, args->n - col)};
                    multiply_tile(args, tile, sums);
                    store_tile(args, tile, sums);
                }
        free(sums);
    }
}

void cpu_matmul(Backend *self, const MatmulArgs *args)
{
    if (self->surveying)
        return;
    if (args->a8.format)
        cpu_multiply_fp8(args);
    else
        cpu_multiply(args);
    // Through the table, which backends/cpu/cached.c changes.
    if (args->epilogue == EPILOGUE_HEADS) {
        HeadsArgs heads = heads_in_place(&args->heads, args->m, args->c, NULL);
        self->heads_forward(self, &heads);
    }
    if (args->lookup)
        self->lookup_forward(self, args->lookup);
    for (int i = 0; i < args->formula_count; i++)
        self->formula(self, &args->formulas[i]);
    const QuantiseArgs *last = &args->narrowed;
    if (last->y.fp8.format)
        cpu_copy_to_fp8(last->y, last->x, last->rows, last->cols,
                        FORMULA_HEADROOM * cpu_reach(last->x, fp8_first_rows(last->rows), last->cols));
}
