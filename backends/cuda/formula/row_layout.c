#include "backends/cuda/formula/row_layout.h"

#include <assert.h>
#include <string.h>
#include <sys/param.h>

enum { WARP = 32, USUAL_THREADS = 128, MAX_TEAM = 512, MAX_VECTOR = 32, MAX_UNROLL = 4 };
// A thread asks for about this many bytes before it uses any, unless its code would grow past this many nodes.
enum { BYTES_IN_FLIGHT = 128, MAX_UNROLLED_NODES = 512 };

void sums_add(Sums *sums, const Program *program, int slot, int parts, int entries)
{
    const ProgramSlot *shape = &program->slots[slot];
    sums->totals[sums->count++] =
        (Total){slot, shape->cols, shape->tiled, parts, entries, shape->cols < 256 ? 1 : 8, sums->block_floats};
    sums->block_floats += (int64_t)parts * entries;
}

const Total *sums_find(const Sums *sums, int slot)
{
    const Total *total = sums->totals;
    while (total->slot != slot)
        total++;
    return total;
}

bool store_is_narrow(const Program *program, const ProgramStore *store)
{
    return program->slots[store->slot].per_row && program->slots[store->slot].cols < program->width;
}

static int common_divisor(int a, int b)
{
    while (b) {
        int rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static void keep_together(RowLayout *l, int channels)
{
    l->vector = common_divisor(l->vector, channels);
    l->segment = l->segment / common_divisor(l->segment, channels) * channels;
}

static void choose_segment(RowLayout *l, const Program *program)
{
    l->vector = common_divisor(MAX_VECTOR, program->width);
    l->segment = 1;
    for (int id = 1; id <= program->node_count; id++)
        if (is_reduction(&program->nodes[id]))
            keep_together(l, program->width / program->nodes[id].groups);
    for (int i = 0; i < program->store_count; i++)
        if (store_is_narrow(program, &program->stores[i]))
            keep_together(l, slot_stretch(program, program->stores[i].slot));
    l->loops = l->segment / l->vector > MAX_TEAM;
    while (l->vector > 8 && (l->loops || l->segment / l->vector <= MAX_TEAM / 2))
        l->vector /= 2;
    l->segment = MAX(l->segment, l->vector);
}

static int choose_unroll(const RowLayout *l, const FormulaArgs *args)
{
    const Program *program = args->program;
    int bytes = 0, unroll = MAX_UNROLL;
    bool uses_positions = false;
    for (int i = 0; i < program->slot_count; i++)
        if (program->slots[i].per_row && program->slots[i].cols == program->width && program_loads(program, i))
            bytes += l->vector * (program->slots[i].type == SLOT_ACTIVATION ? 2 : 4);
    for (const FormulaNode *node = program->nodes + 1; node <= program->nodes + program->node_count; node++)
        uses_positions |= node->shift || node->op == FORMULA_POSITION || node->op == FORMULA_RANDOM;
    while (unroll > 1 && (unroll * bytes > BYTES_IN_FLIGHT || (uses_positions && args->seq % unroll) ||
                          unroll * program->node_count > MAX_UNROLLED_NODES || unroll * l->team > MAX_TEAM))
        unroll /= 2;
    return unroll;
}

static void arrange_teams(RowLayout *l, const FormulaArgs *args)
{
    int members = l->segment / l->vector, segments = args->program->width / l->segment;
    for (l->team = 1; l->team < members;)
        l->team += MIN(l->team, WARP);
    l->column_blocks = howmany(segments, MAX(1, USUAL_THREADS / l->team));
    assert(l->column_blocks > 0);
    l->across = howmany(segments, l->column_blocks) * l->team;
    l->down = MAX(1, USUAL_THREADS / l->across);
    l->threads = roundup(l->across * l->down, WARP);
    l->unroll = choose_unroll(l, args);
}

static void place_partials(RowLayout *l, const Program *program)
{
    int64_t table_floats = 0;
    for (const ProgramStore *store = program->stores; store < program->stores + program->store_count; store++) {
        const ProgramSlot *slot = &program->slots[store->slot];
        bool by_thread = !l->loops && slot_stretch(program, store->slot) % l->vector == 0;
        if (slot->per_row)
            table_floats += store_is_narrow(program, store) ? slot->cols : 0;
        else if (slot->cols == 1)
            sums_add(&l->sums, program, store->slot, 1, l->column_blocks * l->threads / WARP);
        else
            sums_add(&l->sums, program, store->slot, l->down, program->width / (by_thread ? l->vector : 1));
    }
    for (int id = 1; id <= program->node_count; id++)
        table_floats += is_reduction(&program->nodes[id]) ? program->nodes[id].groups : 0;
    l->table_at = l->sums.block_floats;
    l->sums.block_floats += l->loops ? table_floats : 0;
}

void row_layout_choose(RowLayout *out, const FormulaArgs *args)
{
    memset(out, 0, sizeof *out); // its bytes name the kernel
    out->placement = placement_of(args);
    choose_segment(out, args->program);
    if (out->loops) {
        out->team = out->across = out->threads = MAX_TEAM;
        out->down = out->column_blocks = out->unroll = 1;
    } else {
        arrange_teams(out, args);
    }
    place_partials(out, args->program);
}
