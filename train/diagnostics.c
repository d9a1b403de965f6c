#include "train/diagnostics.h"

#include "train/norms.h"

#include <sys/param.h>

// The share leaves room under 0.5% for what the timing of a reading misses.
static const double BUDGET_SHARE = 0.0025, ALARMING_RISE = 1.15, ROUTINE_GAP = 1.0 / 16;
// A budget too short for all three loses those with the higher `rank` first.
static const struct {
    double progress;
    int rank;
} points[DIAGNOSTIC_POINTS] = {{0.05, 1}, {0.5, 0}, {0.9, 2}};

static double reading_seconds(const Diagnostics *d)
{
    static const double TABLE_SECONDS = 0.001; // to write one
    return gauge_seconds(d->gauge) + TABLE_SECONDS;
}

Diagnostics diagnostics_start(const Instance *instance, const Protocol *protocol, Reporter *reporter)
{
    Diagnostics d = {.cadence = 1, .allowed = MAX_READINGS - 1};
    Error err;
    if (engine_open_gauge(instance->engine, &d.gauge, &err) < 0) {
        report_line(reporter, "No diagnostics: %s", err.message);
        return (Diagnostics){0};
    }
    if (!protocol->steps)
        d.allowed = (int)fmin(d.allowed, BUDGET_SHARE * protocol->budget_seconds / reading_seconds(&d));
    for (int id = 1; id <= instance->plan->group_count; id++)
        d.cadence = MAX(d.cadence, instance->plan->groups[id].every);
    return d;
}

static bool reaches_a_point(Diagnostics *d, int64_t step, double progress)
{
    bool reaches = false;
    while ((step + 1) % d->cadence == 0 && d->next_point < DIAGNOSTIC_POINTS &&
           progress >= points[d->next_point].progress)
        reaches |= points[d->next_point++].rank < d->allowed;
    return reaches;
}

// The readings that the points leave are for a divergence. Half go on routine, thickest at the start, and the rest wait
// for the loss to jump.
void diagnostics_before_step(Diagnostics *d, int64_t step, double progress)
{
    if (!d->gauge)
        return;
    d->steps = step + 1;
    d->latest_progress = progress;
    bool is_point = reaches_a_point(d, step, progress);
    bool has_spare = d->taken + DIAGNOSTIC_POINTS - d->next_point < d->allowed;
    bool is_routine = ((step & (step - 1)) == 0 || progress >= d->read_progress + ROUTINE_GAP) &&
                      d->routine < (d->allowed - DIAGNOSTIC_POINTS) / 2;
    if (!is_point && !(has_spare && (d->alarmed || is_routine)))
        return;
    int reading = gauge_read_next_update(d->gauge);
    if (is_point)
        d->shown[d->shown_count++] = reading;
    d->routine += !is_point && !d->alarmed;
    d->taken++;
    d->read_progress = progress;
    d->has_news = is_point || d->alarmed;
}

// The points so far and the latest reading; or without points, the latest few.
static int choose_columns(const Reading **shown, const Diagnostics *d, const Reading *readings, int count, bool latest)
{
    int columns = 0;
    for (int i = 0; !latest && i < d->shown_count && d->shown[i] < count - 1; i++)
        shown[columns++] = &readings[d->shown[i]];
    for (int i = latest || !d->shown_count ? MAX(count - MAX_NORMS_COLUMNS, 0) : count - 1; i < count; i++)
        shown[columns++] = &readings[i];
    return columns;
}

static bool has_finite_weights(const Reading *reading)
{
    for (int id = 1; id <= reading->plan->param_count; id++)
        if (!isfinite(reading->figures[FIGURE_WEIGHT][id].mean_square))
            return false;
    return true;
}

static int tell(const Diagnostics *d, bool is_final, bool diverged, Reporter *reporter, Error *err)
{
    const Reading *readings = NULL, *shown[MAX_NORMS_COLUMNS];
    int count = 0;
    if (gauge_collect(d->gauge, &readings, &count, err) < 0)
        return -1;
    // The first reading with broken weights is the last that tells anything.
    while (diverged && count > 1 && !has_finite_weights(&readings[count - 2]))
        count--;
    int columns = choose_columns(shown, d, readings, count, diverged);
    Buffer table = {0};
    if (diverged)
        buffer_puts(&table, "The training diverged. These are the readings that led up to it.\n");
    if (d->allowed < DIAGNOSTIC_POINTS)
        buffer_printf(&table, "The budget had room for %d of %d readings.\n", d->allowed, DIAGNOSTIC_POINTS);
    norms_append_table(&table, shown, columns);
    if (is_final)
        report_line(reporter, "%s", table.data);
    for (int i = 0; is_final && i < columns; i++)
        report_norms(reporter, norms_to_json(shown[i]));
    report_diagnostics(reporter, table.data, d->taken, d->taken * reading_seconds(d));
    buffer_free(&table);
    return 0;
}

// A table is sent on the way too, since a training that looks hopeless is killed.
int diagnostics_after_step(Diagnostics *d, double loss, double smooth_loss, Reporter *reporter, Error *err)
{
    d->alarmed = smooth_loss > 0 && loss > ALARMING_RISE * smooth_loss;
    if (!d->has_news)
        return 0;
    d->has_news = false;
    return tell(d, false, false, reporter, err);
}

// The last reading costs the budget nothing. Its micro-batch is followed by no update.
static int read_the_end(const Diagnostics *d, Stepper *stepper, const Spent *spent, Error *err)
{
    const float *unused = NULL;
    if (stepper_finish(stepper, err) < 0)
        return -1;
    gauge_read_now(d->gauge, spent->phase, MAX(spent->steps, d->steps), d->latest_progress);
    return engine_train(stepper->engine, stepper->tokens, err) < 0 ? -1 : engine_losses(stepper->engine, &unused, err);
}

void diagnostics_report(Diagnostics *d, Stepper *stepper, const Spent *spent, bool diverged, Reporter *reporter)
{
    Error err;
    if (d->gauge && (read_the_end(d, stepper, spent, &err) < 0 || tell(d, true, diverged, reporter, &err) < 0))
        report_line(reporter, "No diagnostics: %s", err.message);
    *d = (Diagnostics){0};
}
