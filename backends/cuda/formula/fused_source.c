// The epilogue for fused_tile.cuh. It sweeps over a part once for each depth of reductions, and once more for the
// stores.
#include "backends/cuda/formula/fused_layout.h"

#include <stdlib.h>
#include <sys/param.h>

typedef struct {
    Writer *w;
    const Program *program;
    const FusedLayout *layout;
    NodeSet everywhere;                // values that are the same in all rows and channels, which `start` works out
    int sweeps[PROGRAM_MAX_NODES + 1]; // that must have ended for a value to be known, counted from 1
} Sweeper;

// The sweep of a reduction that is only stored.
enum { WITH_STORES = PROGRAM_MAX_NODES };

static int input_number(const FusedLayout *l, int slot)
{
    int i = l->input_count - 1;
    while (i >= 0 && l->inputs[i] != slot)
        i--;
    return i;
}

// Those that `apply` makes.
static int output_count(const FusedLayout *l)
{
    return l->output_count - l->copies * l->halves;
}

static void write_start(Sweeper *e)
{
    Writer *w = e->w;
    write_line(w, "DEVICE void start(const FormulaParams &p) { const int col = 0;");
    write_arrays(w);
    e->everywhere[0] = true;
    for (int id = 1; id <= e->program->node_count; id++) {
        const FormulaNode *node = &e->program->nodes[id];
        bool operation = node->op >= FORMULA_FIRST_OPERATION;
        bool scalar = node->op == FORMULA_LOAD && !w->by_row[id] && e->program->slots[node->index].cols == 1;
        e->everywhere[id] = node->op == FORMULA_CONSTANT || scalar ||
                            (operation && e->everywhere[node->a] && e->everywhere[node->b] && e->everywhere[node->c]);
        if (scalar)
            write_fetch(w, node->index, 0, "true");
        if (!e->everywhere[id])
            continue;
        write_node(w, id);
        // The shuffles make each one plain register. Without them xIELU's backward spills, and takes four times as
        // long.
        Name value = value_name(w, id);
        w->has_finite[id] = node->op != FORMULA_CONSTANT;
        if (w->has_finite[id])
            write_line(w, "kept%d = __shfl_sync(~0U, %s, 0); finite%d = __shfl_sync(~0U, finite_factor(%s), 0);", id,
                       value.text, id, value.text);
        else
            write_line(w, "kept%d = %s;", id, value.text);
    }
    write_line(w, "}");
    for (int id = 1; id <= e->program->node_count; id++)
        if (e->everywhere[id])
            write_line(w, "float kept%d, finite%d;", id, id);
}

// Whether a row of a part has one element of it. The compiler would load that again for each channel.
static bool is_one_for_part(const Sweeper *e, int id)
{
    const FormulaNode *node = &e->program->nodes[id];
    return node->op == FORMULA_LOAD && !e->everywhere[id] &&
           slot_stretch(e->program, node->index) % (64 * e->layout->span) == 0;
}

static void write_part_load(const Sweeper *e, int id)
{
    Writer *w = e->w;
    write_line(
        w,
        "float t%d[2]; UNROLLED(i, 2) { const int row = tile.row(part, i); const unsigned col = tile.col(part, 0, 0);",
        id);
    write_fetch(w, e->program->nodes[id].index, 0, w->by_row[id] ? "col < WIDTH && row < (int)p.rows" : "col < WIDTH");
    write_node(w, id);
    write_line(w, "t%d[i] = %s; }", id, value_name(w, id).text);
}

static void write_load(const Sweeper *e, int id)
{
    Writer *w = e->w;
    int slot = e->program->nodes[id].index, half = e->layout->half_of[slot], input = input_number(e->layout, slot);
    if (is_one_for_part(e, id)) {
        write_value(w, id, "t%d[i %% 2]", id);
    } else if (half >= 0) {
        write_value(w, id, "Raw<Bf16, V>{{tile.result(part, %d, block, i)}}.get(e)", half);
    } else if (input >= 0) {
        write_value(w, id, "Raw<Bf16, V>{{in[%d][i]}}.get(e)", input);
    } else {
        write_fetch(w, slot, 0, w->by_row[id] ? "inside" : "in_width");
        write_node(w, id);
    }
}

static int channels_of(const Sweeper *e, int reduction)
{
    return e->program->width / e->program->nodes[reduction].groups;
}

static bool is_only_stored(const Sweeper *e, int reduction)
{
    const Program *program = e->program;
    for (const FormulaNode *node = &program->nodes[reduction]; node <= &program->nodes[program->node_count]; node++)
        if (node->a == reduction || node->b == reduction || node->c == reduction)
            return false;
    for (const ProgramStore *store = program->stores; store < program->stores + program->store_count; store++)
        if (store->node == reduction &&
            (!store_is_narrow(program, store) || slot_stretch(program, store->slot) != channels_of(e, reduction)))
            return false;
    return true;
}

// Gives the number of sweeps before the stores'.
static int plan_sweeps(Sweeper *e)
{
    int *sweeps = e->sweeps, count = 0;
    for (int id = 1; id <= e->program->node_count; id++) {
        const FormulaNode *node = &e->program->nodes[id];
        sweeps[id] = MAX(sweeps[node->a], MAX(sweeps[node->b], sweeps[node->c])) + is_reduction(node);
        if (is_reduction(node) && is_only_stored(e, id))
            sweeps[id] = WITH_STORES;
        else
            count = MAX(count, sweeps[id]);
    }
    return count;
}

// The next of a sweep's reductions after node `id`, or 0.
static int next_reduction(const Sweeper *e, int sweep, int id)
{
    while (++id <= e->program->node_count)
        if (is_reduction(&e->program->nodes[id]) && e->sweeps[id] == sweep)
            return id;
    return 0;
}

// Opens the loops over a part's blocks and a thread's words, declares the marked nodes there, and adds to the sweep's
// reductions.
static void open_sweep(const Sweeper *e, int sweep, NodeSet wanted, const char *for_each_block)
{
    Writer *w = e->w;
    for (int id = 0; (id = next_reduction(e, sweep, id));) {
        int groups = 64 * e->layout->span / channels_of(e, id);
        write_line(w, "float t%d[%d][2]; UNROLLED(i, %d) t%d[i / 2][i %% 2] = %s::none();", id, groups, 2 * groups, id,
                   reduction_name(&e->program->nodes[id]));
        wanted[e->program->nodes[id].a] = true;
    }
    write_line(w, "UNROLLED(block, 4 * SPAN) { uint32_t in[INPUTS + 1][4]; %s", for_each_block);
    write_line(w, "UNROLLED(input, INPUTS) load_matrices(in[input], tile.address(part, input, block));");
    write_line(w, "UNROLLED(i, 4) { const int row = tile.row(part, i), position = (unsigned)row %% (unsigned)p.seq;\n"
                  "const unsigned col = tile.col(part, block, i), at = 16 * block;\n"
                  "const bool in_width = WIDTH %% (TILE_COLS / HALVES) == 0 || col < WIDTH;\n"
                  "const bool inside = in_width && row < (int)p.rows;\n"
                  "const unsigned seed = p.seeds && inside ? p.seeds[(unsigned)row / (unsigned)p.seq] : 0;");
    mark_arguments(wanted, e->program);
    for (int id = 1; id <= e->program->node_count; id++) {
        const FormulaNode *node = &e->program->nodes[id];
        if (!wanted[id])
            continue;
        if (e->everywhere[id])
            write_value(w, id, "kept%d", id);
        else if (is_reduction(node))
            write_value(w, id, "t%d[at / %d][i %% 2]", id, channels_of(e, id));
        else if (node->op == FORMULA_LOAD)
            write_load(e, id);
        else
            write_node(w, id);
    }
    for (int id = 0; (id = next_reduction(e, sweep, id));)
        write_line(w, "{ float &t = t%d[at / %d][i %% 2]; EACH t = %s::of(t, %s); }", id, channels_of(e, id),
                   reduction_name(&e->program->nodes[id]), value_name(w, e->program->nodes[id].a).text);
}

// After a sweep's loops. Four neighbouring lanes hold a row.
static void finish_reductions(const Sweeper *e, int sweep)
{
    for (int id = 0; (id = next_reduction(e, sweep, id));)
        write_line(e->w, "UNROLLED(i, %d) t%d[i / 2][i %% 2] = across_lanes<%s, 4>(t%d[i / 2][i %% 2]);",
                   2 * 64 * e->layout->span / channels_of(e, id), id, reduction_name(&e->program->nodes[id]), id);
}

static void write_reductions(const Sweeper *e, int sweep)
{
    open_sweep(e, sweep, (NodeSet){0}, "");
    write_line(e->w, "} }");
    finish_reductions(e, sweep);
    write_line(e->w, "tile.forget(part);");
}

static void write_stored_reduction(const Sweeper *e, const ProgramStore *store)
{
    int channels = channels_of(e, store->node);
    write_line(
        e->w,
        "UNROLLED(i, %d) { const int row = tile.row(part, i); const unsigned col = tile.col(part, i / 2 * %d, 0);\n"
        "if (threadIdx.x %% 4 == 0 && col < WIDTH && row < (int)p.rows) "
        "store_one(a%d + row * %lldLL + col / %d, t%d[i / 2][i %% 2]); }",
        2 * 64 * e->layout->span / channels, channels / 16, store->slot,
        (long long)e->layout->placement.strides[store->slot], channels, store->node);
}

static void write_stores(const Sweeper *e)
{
    Writer *w = e->w;
    const FusedLayout *l = e->layout;
    const ProgramStore *stores = e->program->stores, *end = stores + e->program->store_count;
    NodeSet wanted = {0};
    for (const ProgramStore *store = stores; store < end; store++)
        wanted[store->node] = e->sweeps[store->node] != WITH_STORES;
    write_line(w, "uint32_t words[NARROWED + 1][4]; const float inverse = NARROWED ? tile.inverse_unit() : 1;");
    open_sweep(e, WITH_STORES, wanted,
               "uint32_t out[OUTPUTS + 1][4]; uint16_t bytes[NARROWED + 1][4]; float columns[SUMS + 1][2][V] = {};");
    for (int i = 0; i < output_count(l); i++)
        if (l->outputs[i] < 0)
            write_line(w, "out[%d][i] = tile.result(part, %d, block, i);", i, -1 - l->outputs[i]);
        else
            write_line(w, "{ float y[V]; EACH y[e] = %s; out[%d][i] = round_pair(y[0], y[1]); }",
                       value_name(w, stores[l->outputs[i]].node).text, i);
    for (int i = 0; i < l->narrowed_count; i++)
        write_line(w, "{ float y[V]; EACH y[e] = inverse * %s; bytes[%d][i] = fp8_pair<Fp8Format(%d)>(y[0], y[1]); }",
                   value_name(w, stores[l->narrowed[i]].node).text, i, l->narrowed_format);
    for (const ProgramStore *store = stores; store < end; store++) {
        int stretch = slot_stretch(e->program, store->slot);
        if (store_is_narrow(e->program, store) && e->sweeps[store->node] != WITH_STORES)
            write_line(
                w, "if (inside && col %% %d == 0) { const int e = 0; store_one(a%d + row * %lldLL + col / %d, %s); }",
                stretch, store->slot, (long long)l->placement.strides[store->slot], stretch,
                value_name(w, store->node).text);
        if (e->program->slots[store->slot].per_row)
            continue;
        const Total *total = sums_find(&l->sums, store->slot);
        write_line(w, "if (inside) { EACH %s[%d]%s += %s; }", total->cols == 1 ? "scalars" : "columns",
                   (int)(total - l->sums.totals), total->cols == 1 ? "" : "[i / 2][e]",
                   value_name(w, store->node).text);
    }
    write_line(w, "}\nUNROLLED(output, OUTPUTS) store_matrices(tile.address(part, output, block), out[output]);");
    write_line(
        w, "UNROLLED(n, NARROWED) tile.put_bytes(tile.p.narrowed[n], (int)p.rows, words[n], bytes[n], part, block);");
    for (int i = 0; i < l->sums.count; i++)
        if (l->sums.totals[i].cols > 1)
            write_line(w,
                       "tile.add_columns(p.partials + %lldLL * gridDim.x + (blockIdx.x * WARPS + tile.warp) * WIDTH, "
                       "part, block, columns[%d]);",
                       (long long)l->sums.totals[i].offset, i);
    write_line(w, "}");
    finish_reductions(e, WITH_STORES);
    for (const ProgramStore *store = stores; store < end; store++)
        if (e->sweeps[store->node] == WITH_STORES)
            write_stored_reduction(e, store);
}

static void write_finish(const Sweeper *e)
{
    const Sums *sums = &e->layout->sums;
    write_line(e->w, "DEVICE void finish(const FormulaParams &p, int warp) {");
    for (int i = 0; i < sums->count; i++)
        if (sums->totals[i].cols == 1)
            write_line(e->w,
                       "{ float sum = across_lanes<Sum, 32>(scalars[%d]); if (threadIdx.x %% 32 == 0) "
                       "p.partials[%lldLL * gridDim.x + blockIdx.x * WARPS + warp] = sum; }",
                       i, (long long)sums->totals[i].offset);
    write_line(e->w, "}");
}

char *fused_source(const Program *program, const FusedLayout *l)
{
    Writer *w = writer_new(program, &l->placement, 2);
    Sweeper e = {w, program, .layout = l};
    write_line(w, "#include \"backends/cuda/formula/%s\"\nstruct Epilogue {",
               l->hopper ? "fused.cuh" : "fused_mma.cuh");
    write_line(
        w,
        "static constexpr int WIDTH = %d, B_TRANSPOSED = %d, HALVES = %d, SPAN = %d, SETS = %d, PANELS = %d, "
        "STAGES = %d, SHARED_BYTES = %d, THREADS = %d, WARPS = %d, INPUTS = %d, OUTPUTS = %d, COPIES = %d, SUMS = %d, "
        "A_FORMAT = %d, NARROWED = %d, TILE_ROWS = %d, TILE_COLS = %d;\n"
        "float scalars[SUMS + 1];",
        program->width, l->b_transposed, l->halves, l->span, l->sets, l->panels, l->stages, l->shared_bytes, l->threads,
        l->warps, l->input_count, output_count(l), l->copies, l->sums.count, l->a_format, l->narrowed_count,
        l->tile_rows, l->tile_cols);
    write_start(&e);
    write_line(w, "template <class Tile> DEVICE void apply(const FormulaParams &p, Tile &tile, int part) {");
    write_arrays(w);
    for (int id = 1; id <= program->node_count; id++)
        if (is_one_for_part(&e, id))
            write_part_load(&e, id);
    for (int sweep = 1, count = plan_sweeps(&e); sweep <= count; sweep++)
        write_reductions(&e, sweep);
    write_stores(&e);
    write_line(w, "}");
    write_finish(&e);
    write_line(
        w, "};\nextern \"C\" __global__ void __launch_bounds__(Epilogue::THREADS, 1) formula(const __grid_constant__ "
           "FusedParams p) { fused_matmul<Epilogue>(p); }");
    char *source = buffer_take(&w->out);
    free(w);
    return source;
}
