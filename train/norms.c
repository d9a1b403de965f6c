#include "train/norms.h"

#include "base/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { KIND_LINES = 24, LAYER_LINES = 16, LABEL_WIDTH = 24, CELL_WIDTH = 8 };

// Mean squares, each counted as often as its array has values.
typedef struct {
    double sum, count;
} Mean;

typedef struct {
    char name[2 * PLAN_NAME_SIZE + 2];
    Mean means[MAX_NORMS_COLUMNS][FIGURE_KINDS];
    // Of a kind: the parameters with the least and the most relative update, in the latest reading that has any.
    const char *extremes[2];
    double extreme_updates[2];
} Line;

typedef struct {
    Line *items;
    int count;
} Lines;

// "block3.mlp.up" is of the layer "block3": a name's parts as far as the first that ends in a digit, but for its last.
// Gives the length of that, or 0.
static int layer_length(const char *name)
{
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.'))
        if (dot > name && dot[-1] >= '0' && dot[-1] <= '9')
            return (int)(dot - name);
    return 0;
}

static Line *line_named(Lines *lines, const char *name, int length)
{
    Line wanted = {0};
    snprintf(wanted.name, sizeof wanted.name, "%.*s", length ? length : PLAN_NAME_SIZE, name);
    for (int i = 0; i < lines->count; i++)
        if (strcmp(lines->items[i].name, wanted.name) == 0)
            return &lines->items[i];
    lines->items = array_grow(lines->items, (size_t)lines->count, sizeof(Line));
    lines->items[lines->count] = wanted;
    return &lines->items[lines->count++];
}

static void add(Mean *to, Mean more)
{
    to->sum += more.sum;
    to->count += more.count;
}

static void add_param(Line *line, int column, const Reading *reading, int id)
{
    double count = (double)plan_elements(reading->plan, id);
    for (FigureKind kind = 0; kind < FIGURE_ACTIVATION; kind++)
        if (reading->figures[kind][id].taken)
            add(&line->means[column][kind], (Mean){count * reading->figures[kind][id].mean_square, count});
}

static void note_extremes(Line *line, const Reading *reading, int id)
{
    double update =
        sqrt(reading->figures[FIGURE_UPDATE][id].mean_square / reading->figures[FIGURE_WEIGHT][id].mean_square);
    for (int most = 0; most < 2 && reading->figures[FIGURE_UPDATE][id].taken && isfinite(update); most++) {
        if (!line->extremes[most] || (most ? update > line->extreme_updates[1] : update < line->extreme_updates[0])) {
            line->extremes[most] = reading->plan->params[id].name;
            line->extreme_updates[most] = update;
        }
    }
}

// Tables and gains would drown a layer's matrices, or be lost among them.
static bool is_matrix(const Plan *plan, const PlanParam *param)
{
    return param->rows > 1 && param->cols > 1 && !param->ngram && param->rows != plan->vocab;
}

static void gather(Lines *kinds, Lines *layers, const Reading *reading, int column, bool has_extremes)
{
    for (int id = 1; reading->next_plan && id <= reading->next_plan->node_count; id++) {
        const char *name = reading->next_plan->nodes[id].name;
        Figure figure = reading->figures[FIGURE_ACTIVATION][id];
        if (figure.taken) // a layer's last op stands for it
            line_named(layers, name, layer_length(name))->means[column][FIGURE_ACTIVATION] =
                (Mean){figure.mean_square, 1};
    }
    for (int id = 1; id <= reading->plan->param_count; id++) {
        const PlanParam *param = &reading->plan->params[id];
        if (!reading->figures[FIGURE_WEIGHT][id].taken)
            continue;
        int layer = layer_length(param->name);
        char kind[PLAN_NAME_SIZE + 1];
        snprintf(kind, sizeof kind, "%s%s", layer ? "*" : "", param->name + layer);
        Line *line = line_named(kinds, kind, 0);
        add_param(line, column, reading, id);
        if (layer && has_extremes)
            note_extremes(line, reading, id);
        if (layer && is_matrix(reading->plan, param))
            add_param(line_named(layers, param->name, layer), column, reading, id);
    }
}

// Joins lines `first` to `end` - 1.
static Line joined(const Lines *lines, int first, int end)
{
    Line all = lines->items[first];
    for (int i = first + 1; i < end; i++)
        for (int column = 0; column < MAX_NORMS_COLUMNS; column++)
            for (FigureKind kind = 0; kind < FIGURE_KINDS; kind++)
                add(&all.means[column][kind], lines->items[i].means[column][kind]);
    if (end > first + 1) {
        snprintf(all.name, sizeof all.name, "%.95s..%.95s", lines->items[first].name, lines->items[end - 1].name);
        all.extremes[0] = NULL;
    }
    return all;
}

static void append_figure(Buffer *out, int width, double value)
{
    if (isnan(value))
        buffer_printf(out, "%*s", width, "nan");
    else
        buffer_printf(out, value == 0 || (value >= 0.01 && value < 999) ? "%*.3g" : "%*.1e", width, value);
}

static void append_cells(Buffer *out, const Line *line, FigureKind kind, const int *columns)
{
    buffer_puts(out, columns[kind] ? " |" : "");
    for (int column = 0; column < columns[kind]; column++) {
        Mean mean = line->means[column][kind], weight = line->means[column][FIGURE_WEIGHT];
        buffer_putc(out, ' ');
        if (!mean.count || (kind == FIGURE_UPDATE && weight.sum == 0))
            buffer_printf(out, "%*s", CELL_WIDTH - 1, "-");
        else
            append_figure(out, CELL_WIDTH - 1,
                          sqrt(mean.sum / mean.count / (kind == FIGURE_UPDATE ? weight.sum / weight.count : 1)));
    }
}

static void append_heading(Buffer *out, const char *label, const FigureKind *kinds, const int *columns)
{
    static const char *const titles[] = {"weight", "gradient", "update/weight", "activation"};
    buffer_printf(out, "\n%-*s", LABEL_WIDTH, label);
    for (; *kinds < FIGURE_KINDS; kinds++)
        if (columns[*kinds])
            buffer_printf(out, " | %-*s", kinds[1] < FIGURE_KINDS ? CELL_WIDTH * columns[*kinds] - 1 : 0,
                          titles[*kinds]);
}

static void append_line(Buffer *out, const Line *line, const FigureKind *kinds, const int *columns)
{
    buffer_printf(out, "\n%-*s", LABEL_WIDTH, line->name);
    for (; *kinds < FIGURE_KINDS; kinds++)
        append_cells(out, line, *kinds, columns);
    for (int most = 0; most < 2 && line->extremes[0] && line->extremes[0] != line->extremes[1]; most++) {
        buffer_printf(out, " %s %.*s ", most ? "to" : "|", layer_length(line->extremes[most]), line->extremes[most]);
        append_figure(out, 0, line->extreme_updates[most]);
    }
}

// With more lines than `most`, neighbours share one.
static void append_section(Buffer *out, const char *label, const Lines *lines, int most, const FigureKind *kinds,
                           const int *columns)
{
    append_heading(out, label, kinds, columns);
    int shown = MIN(lines->count, most);
    for (int i = 0; i < shown; i++) {
        Line line = joined(lines, i * lines->count / shown, (i + 1) * lines->count / shown);
        append_line(out, &line, kinds, columns);
    }
}

void norms_append_table(Buffer *out, const Reading *const *readings, int count)
{
    Lines kinds = {0}, layers = {0};
    int updates = count - !readings[count - 1]->has_update;
    const int columns[FIGURE_KINDS] = {count, updates, updates, count};
    buffer_puts(out, "Root mean squares. The columns of each group are after step");
    for (int i = 0; i < count; i++) {
        gather(&kinds, &layers, readings[i], i, i == updates - 1);
        buffer_printf(out, " %" PRId64, readings[i]->steps);
        if (i < updates)
            buffer_printf(out, " (%.0f%%)%c", 100 * readings[i]->progress, i < count - 1 ? ',' : '.');
        else
            buffer_puts(out, " (the end, with no update).");
    }
    buffer_puts(out, "\n* is all layers together; the range at its right is of their latest update/weight.");
    append_section(out, "kind of weight", &kinds, KIND_LINES,
                   (FigureKind[]){FIGURE_WEIGHT, FIGURE_GRADIENT, FIGURE_UPDATE, FIGURE_KINDS}, columns);
    append_section(out, "layer: result, matrices", &layers, LAYER_LINES,
                   (FigureKind[]){FIGURE_ACTIVATION, FIGURE_WEIGHT, FIGURE_GRADIENT, FIGURE_UPDATE, FIGURE_KINDS},
                   columns);
    free(kinds.items);
    free(layers.items);
}

static void add_figure(cJSON *to, const char *name, Figure figure)
{
    char text[32];
    snprintf(text, sizeof text, "%.6g", sqrt(figure.mean_square));
    if (figure.taken)
        cJSON_AddRawToObject(to, name, isfinite(figure.mean_square) ? text : "null");
}

cJSON *norms_to_json(const Reading *reading)
{
    static const char *const keys[] = {"weight", "gradient", "update"};
    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "steps", (double)reading->steps);
    cJSON_AddNumberToObject(json, "progress", reading->progress);
    for (FigureKind kind = 0; kind < FIGURE_ACTIVATION; kind++) {
        cJSON *figures = cJSON_AddObjectToObject(json, keys[kind]);
        for (int id = 1; id <= reading->plan->param_count; id++)
            add_figure(figures, reading->plan->params[id].name, reading->figures[kind][id]);
    }
    cJSON *nodes = cJSON_AddArrayToObject(json, "activation"); // as their names may repeat
    for (int id = 1; reading->next_plan && id <= reading->next_plan->node_count; id++) {
        if (!reading->figures[FIGURE_ACTIVATION][id].taken)
            continue;
        cJSON *node = cJSON_CreateObject();
        cJSON_AddStringToObject(node, "op", reading->next_plan->nodes[id].name);
        add_figure(node, "rms", reading->figures[FIGURE_ACTIVATION][id]);
        cJSON_AddItemToArray(nodes, node);
    }
    return json;
}
