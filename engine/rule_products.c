#include "engine/rule_products.h"

#include <assert.h>
#include <sys/param.h>

static_assert((int)RULE_MAX_SIDE <= (int)QR_MAX_SIDE, "qr() takes any square");

static int padded_rows(const RuleBatch *batch, RuleSpan span)
{
    return roundup(span_rows(span, batch->rows, batch->cols), 8);
}

int products_stride(const RuleBatch *batch, RuleSpan span)
{
    return roundup(span_cols(span, batch->rows, batch->cols), 8);
}

static size_t matrix_bytes(const RuleBatch *batch, int buffer)
{
    RuleArray array = batch->rules[GROUP_STEP].rule->buffers[buffer];
    return (size_t)padded_rows(batch, array.span) * (size_t)products_stride(batch, array.span) *
           (array.kind == ARRAY_FACTOR ? batch->activation_bytes : sizeof(float));
}

ProductMemory products_carve(Carver *carver, const RuleBatch *batch)
{
    ProductMemory memory = {0};
    for (int i = 0; i < batch->rules[GROUP_STEP].rule->buffer_count; i++)
        memory.buffers[i] = carve(carver, (size_t)batch->count * (size_t)batch->blocks, matrix_bytes(batch, i));
    return memory;
}

void *products_find(const ProductMemory *memory, const RuleBatch *batch, int buffer, int matrix)
{
    return advance(memory->buffers[buffer], matrix, matrix_bytes(batch, buffer));
}

static void *first_in(ProductRange range, int buffer)
{
    return products_find(range.memory, range.batch, buffer, range.first);
}

void products_clear(ProductRange range)
{
    const RuleBatch *batch = range.batch;
    const Rule *rule = batch->rules[GROUP_STEP].rule;
    Backend *backend = range.launcher->backend;
    for (int i = 0; (batch->rows % 8 || batch->cols % 8) && i < rule->buffer_count; i++)
        if (rule->buffers[i].kind == ARRAY_FACTOR)
            backend->zero(backend, first_in(range, i), (size_t)range.count * matrix_bytes(batch, i));
}

static void multiply(ProductRange range, const RuleProduct *product)
{
    const RuleBatch *batch = range.batch;
    const RuleArray *buffers = batch->rules[GROUP_STEP].rule->buffers;
    RuleSpan a = buffers[product->a].span, c = buffers[product->result].span;
    int depth = product->a_transposed ? padded_rows(batch, a) : products_stride(batch, a);
    launch_matmul(range.launcher, "rule matmul",
                  (MatmulArgs){padded_rows(batch, c), products_stride(batch, c), depth, range.count,
                               first_in(range, product->a), first_in(range, product->b), product->a_transposed,
                               product->b_transposed, first_in(range, product->result), .c_fp32 = true});
}

// The host does not look at whether it runs, so no cost is counted.
static void factorise(ProductRange range, const RuleProduct *product, const float *numbers)
{
    const RuleBatch *batch = range.batch;
    RuleSpan span = batch->rules[GROUP_STEP].rule->buffers[product->result].span;
    QrArgs args = {.side = span_rows(span, batch->rows, batch->cols),
                   .stride = products_stride(batch, span),
                   .batch = range.count,
                   .a = first_in(range, product->result),
                   .scratch = first_in(range, product->b),
                   .when = product->when < 0 ? NULL : numbers + product->when};
    LAUNCH(range.launcher, qr, args, ((Cost){.label = "rule qr"}));
}

void products_launch(ProductRange range, int passes_done, const float *numbers)
{
    const Rule *rule = range.batch->rules[GROUP_STEP].rule;
    for (const RuleProduct *product = rule->products; product < rule->products + rule->product_count; product++) {
        if (product->passes_before != passes_done)
            continue;
        if (product->is_qr)
            factorise(range, product, numbers);
        else
            multiply(range, product);
    }
}
