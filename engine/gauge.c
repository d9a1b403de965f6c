#include "engine/gauge.h"

#include "base/clock.h"
#include "base/memory.h"
#include "plan/op.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

// Every array is read as rows of PIECE values, to which parameters are padded with zeros. An update is measured on a
// copy of at most SAMPLE_PIECES of them, and an n-gram table's weights on at most TABLE_PIECES.
enum { PIECE = 128, SAMPLE_PIECES = 256, TABLE_PIECES = 4096 };

// Each for an fp32 array is followed by the same for one in the activations' type.
typedef enum {
    SUM_FLOATS,
    SUM_ACTIVATIONS,
    SUM_CHANGES,
    SUM_NARROW_CHANGES,
    COPY_FLOATS,
    COPY_NARROW,
    GAUGE_PROGRAMS
} GaugeProgram;
typedef enum { AWAITS_NOTHING, AWAITS_UPDATE, AWAITS_PASS } Awaited;

struct Gauge {
    Backend *backend;
    const Touched *touched;
    const Phase *phases;
    Program *programs[GAUGE_PROGRAMS];
    size_t ids;      // more than any parameter's or node's
    float *sums;     // device: [MAX_READINGS][FIGURE_KINDS][ids]
    float *before;   // device: the samples of the weights, one after another
    Figure *figures; // as `sums`
    double *divisors;
    Reading readings[MAX_READINGS];
    int count;
    bool asked; // for a reading at the next update
    Awaited awaited;
    double seconds;
};

// Pieces at even distances.
typedef struct {
    int64_t pieces, stride, values;
} Sample;

// A stride is compiled into its kernel, so there are few of them. Being odd, they seldom stay in the same columns.
static Sample sample_of(int64_t values, int64_t most_pieces)
{
    int64_t pieces = howmany(values, PIECE), apart = 1;
    while (pieces / apart >= most_pieces && pieces > most_pieces)
        apart *= 7;
    int64_t taken = howmany(pieces, apart), last = (taken - 1) * apart * PIECE;
    return (Sample){taken, apart * PIECE, (taken - 1) * PIECE + MIN(values - last, PIECE)};
}

static Sample update_sample(const Plan *plan, int id)
{
    return sample_of(plan_elements(plan, id), SAMPLE_PIECES);
}

static Sample weight_sample(const Plan *plan, int id)
{
    return sample_of(plan_elements(plan, id), plan->params[id].ngram ? TABLE_PIECES : INT64_MAX);
}

// Its slots are the array, its earlier copy if it sums changes, and the result.
static int build_program(Program **out, GaugeProgram which, Error *err)
{
    ProgramDraft draft = {.graph = formula_graph_new(PIECE)};
    ProgramSlot rows = {SLOT_FP32, PIECE, .per_row = true}, array = rows;
    array.type = which % 2 ? SLOT_ACTIVATION : SLOT_FP32;
    int x = formula_load(draft.graph, program_add_slot(&draft, array));
    if (which == SUM_CHANGES || which == SUM_NARROW_CHANGES)
        x = formula_apply(draft.graph, FORMULA_SUBTRACT, x, formula_load(draft.graph, program_add_slot(&draft, rows)),
                          0);
    if (which == COPY_FLOATS || which == COPY_NARROW)
        program_add_store(&draft, rows, x);
    else
        program_add_store(&draft, (ProgramSlot){SLOT_FP32, .cols = 1},
                          formula_apply(draft.graph, FORMULA_MULTIPLY, x, x, 0));
    int status = program_build(out, &draft, err);
    free(draft.graph);
    return status;
}

static void run(const Gauge *g, GaugeProgram which, Sample sample, const void *array, float *second, float *third)
{
    FormulaArgs args = {
        g->programs[which], sample.pieces, 1, {(void *)array, second, third}, .strides = {sample.stride}};
    g->backend->formula(g->backend, &args);
}

static void run_on_weights(const Gauge *g, GaugeProgram which, Sample sample, const Phase *phase, int id, float *second,
                           float *third)
{
    run(g, which + phase->plan->params[id].by.bf16, sample, params_tensor(&phase->params, id, TENSOR_WEIGHT), second,
        third);
}

// Notes a figure of the latest reading, and gives the place of its sum.
static float *take(Gauge *g, FigureKind kind, int id, double divisor)
{
    size_t place = ((size_t)(g->count - 1) * FIGURE_KINDS + kind) * g->ids + (size_t)id;
    g->figures[place].taken = true;
    g->divisors[place] = divisor;
    return g->sums + place;
}

static void start_reading(Gauge *g, const Phase *phase, int64_t steps, double progress)
{
    assert(g->count < MAX_READINGS);
    Reading *reading = &g->readings[g->count];
    *reading = (Reading){phase->plan, .steps = steps, progress};
    for (size_t kind = 0; kind < FIGURE_KINDS; kind++)
        reading->figures[kind] = g->figures + ((size_t)g->count * FIGURE_KINDS + kind) * g->ids;
    g->count++;
}

static void read_weights(Gauge *g, const Phase *phase)
{
    for (int id = 1; id <= phase->plan->param_count; id++) {
        Sample all = weight_sample(phase->plan, id);
        if (phase->plan->params[id].first_node)
            run_on_weights(g, SUM_FLOATS, all, phase, id, take(g, FIGURE_WEIGHT, id, (double)all.values), NULL);
    }
    g->awaited = AWAITS_PASS;
}

int gauge_read_next_update(Gauge *g)
{
    g->asked = true;
    return g->count;
}

void gauge_read_now(Gauge *g, int phase, int64_t steps, double progress)
{
    start_reading(g, &g->phases[phase], steps, progress);
    read_weights(g, &g->phases[phase]);
}

// The gradient of the rows that an n-gram table has in use. An earlier step may have left values in the last piece.
static Sample rows_in_use(const Gauge *g, int id)
{
    const Touched *touched = g->touched;
    Sample all = sample_of(touched->tables[id].count * touched->params->plan->params[id].cols, INT64_MAX);
    g->backend->zero(g->backend, touched->params->states[id].gradient + all.values,
                     (size_t)(all.pieces * PIECE - all.values) * sizeof(float));
    return all;
}

void gauge_before_update(Gauge *g, const Phase *phase, int64_t step, double progress, int micro_batches)
{
    if (!g || !g->asked)
        return;
    g->asked = false;
    g->awaited = AWAITS_UPDATE;
    start_reading(g, phase, step + 1, progress);
    g->readings[g->count - 1].has_update = true;
    float *before = g->before;
    for (int id = 1; id <= phase->plan->param_count; id++) {
        if (!phase->plan->params[id].first_node)
            continue;
        const ParamState *state = &phase->params.states[id];
        int64_t values = plan_elements(phase->plan, id);
        Sample all = state->places ? rows_in_use(g, id) : sample_of(values, INT64_MAX);
        Sample some = update_sample(phase->plan, id);
        double divisor = (double)values * micro_batches * micro_batches;
        run(g, SUM_FLOATS, all, state->gradient, take(g, FIGURE_GRADIENT, id, divisor), NULL);
        run_on_weights(g, COPY_FLOATS, some, phase, id, before, NULL);
        before += some.pieces * PIECE;
    }
}

void gauge_after_update(Gauge *g, const Phase *phase)
{
    if (!g || g->awaited != AWAITS_UPDATE)
        return;
    const Plan *plan = phase->plan;
    float *before = g->before;
    for (int id = 1; id <= plan->param_count; id++) {
        if (!plan->params[id].first_node)
            continue;
        Sample some = update_sample(plan, id);
        if (g->readings[g->count - 1].steps % MAX(plan->groups[plan->params[id].group].every, 1) == 0)
            run_on_weights(g, SUM_CHANGES, some, phase, id, before, take(g, FIGURE_UPDATE, id, (double)some.values));
        before += some.pieces * PIECE;
    }
    read_weights(g, phase);
}

bool gauge_wants_pass(Gauge *g, const Phase *phase)
{
    if (!g || g->awaited != AWAITS_PASS)
        return false;
    g->awaited = AWAITS_NOTHING;
    g->readings[g->count - 1].next_plan = phase->plan;
    return true;
}

void gauge_activation(Gauge *g, int id, const void *values, int64_t tokens)
{
    const PlanNode *node = &g->readings[g->count - 1].next_plan->nodes[id];
    int64_t pieces = tokens * node->width / PIECE;
    if (pieces && !node->op->narrow && strcmp(node->op->name, "norm") != 0) // which is always 1
        run(g, SUM_ACTIVATIONS, (Sample){pieces, .stride = PIECE}, values,
            take(g, FIGURE_ACTIVATION, id, (double)pieces * PIECE), NULL);
}

static size_t figure_count(const Gauge *g)
{
    return (size_t)MAX_READINGS * FIGURE_KINDS * g->ids;
}

// Takes a whole reading, and forgets it. Every cadence divides its 0 steps.
static void rehearse_reading(Gauge *g, const Phase *phase, const void *workspace)
{
    gauge_read_next_update(g);
    gauge_before_update(g, phase, -1, 0, 1);
    gauge_after_update(g, phase);
    gauge_wants_pass(g, phase);
    for (int id = 1; id <= phase->plan->node_count; id++)
        gauge_activation(g, id, workspace, phase->inputs.tokens);
    g->count = 0;
}

// The first round only shows the kernels, so that the second compiles them side by side. The rest are timed.
static int rehearse(Gauge *g, int phase_count, const void *workspace, Error *err)
{
    enum { UNTIMED = 2, TIMED = 4 };
    for (int round = 0; round < UNTIMED + TIMED; round++) {
        double slowest = 0;
        for (const Phase *phase = g->phases; phase < g->phases + phase_count && phase->trains; phase++) {
            double start = clock_now();
            g->backend->surveying = round == 0;
            rehearse_reading(g, phase, workspace);
            g->backend->surveying = false;
            if (g->backend->wait(g->backend, EVERYTHING, err) < 0)
                return -1;
            slowest = fmax(slowest, clock_now() - start);
        }
        g->seconds += round < UNTIMED ? 0 : slowest / TIMED;
    }
    memset(g->figures, 0, figure_count(g) * sizeof *g->figures);
    g->backend->zero(g->backend, g->sums, figure_count(g) * sizeof *g->sums);
    return g->backend->wait(g->backend, EVERYTHING, err);
}

int gauge_open(Gauge **out, Backend *backend, const Touched *touched, const Phase *phases, int phase_count,
               const void *workspace, Error *err)
{
    Gauge *g = xcalloc(1, sizeof *g);
    const Plan *plan = phases->plan;
    *g = (Gauge){backend, touched, phases, .ids = (size_t)plan->param_count + 1};
    for (int i = 0; i < phase_count; i++)
        g->ids = MAX(g->ids, (size_t)phases[i].plan->node_count + 1);
    size_t sampled = PIECE;
    for (int id = 1; id <= plan->param_count; id++)
        sampled += (size_t)update_sample(plan, id).pieces * PIECE;
    g->figures = xcalloc(figure_count(g), sizeof *g->figures);
    g->divisors = xcalloc(figure_count(g), sizeof *g->divisors);
    g->sums = backend->allocate(backend, figure_count(g) * sizeof(float));
    g->before = backend->allocate(backend, sampled * sizeof(float));
    int status = g->sums && g->before ? 0 : fail(err, "the device has no memory left for them");
    for (GaugeProgram which = 0; status == 0 && which < GAUGE_PROGRAMS; which++)
        status = build_program(&g->programs[which], which, err);
    if (status < 0 || rehearse(g, phase_count, workspace, err) < 0) {
        gauge_close(g);
        return -1;
    }
    *out = g;
    return 0;
}

void gauge_close(Gauge *g)
{
    if (!g)
        return;
    if (g->sums)
        g->backend->release(g->backend, g->sums);
    if (g->before)
        g->backend->release(g->backend, g->before);
    for (GaugeProgram which = 0; which < GAUGE_PROGRAMS; which++)
        free(g->programs[which]);
    free(g->figures);
    free(g->divisors);
    free(g);
}

double gauge_seconds(const Gauge *g)
{
    return g->seconds;
}

int gauge_collect(Gauge *g, const Reading **readings, int *count, Error *err)
{
    size_t figures = (size_t)g->count * FIGURE_KINDS * g->ids;
    float *sums = xcalloc(figures, sizeof *sums);
    g->backend->download(g->backend, sums, g->sums, figures * sizeof *sums);
    int status = g->backend->wait(g->backend, EVERYTHING, err);
    for (size_t i = 0; i < figures; i++)
        g->figures[i].mean_square = g->figures[i].taken ? sums[i] / g->divisors[i] : 0;
    free(sums);
    *readings = g->readings;
    *count = g->count;
    return status;
}
