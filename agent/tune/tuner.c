// Maps settings and trials to the unit cube and back.
#include "agent/tune/tuner.h"

#include "agent/tune/tpe.h"
#include "base/memory.h"
#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The best trials and the latest are all that is modelled, so a suggestion takes no longer as a run goes on.
enum { BEST_MODELLED = 25, LATEST_MODELLED = 200 };

typedef struct {
    const Trial *trial;
    double score; // INFINITY for none
} Ranked;

typedef struct {
    Settings settings; // only those with a range
    Dimension *dimensions;
    Ranked *ranked; // the trial of each observation
    double *points;
    Observations seen;
} Space;

static int whole_levels(const Setting *setting)
{
    enum { AS_GOOD_AS_CONTINUOUS = 64 };
    double levels = setting->high - setting->low + 1;
    return setting->range == RANGE_WHOLE && !setting->logarithmic && levels < AS_GOOD_AS_CONTINUOUS ? (int)levels : 0;
}

static Dimension dimension_of(const Setting *setting)
{
    if (setting->range == RANGE_CHOICES)
        return (Dimension){.levels = setting->choice_count, .unordered = setting->choices[0][0] == '"'};
    return (Dimension){.levels = whole_levels(setting)};
}

static double encode_choice(const Setting *setting, const char *value)
{
    double number = 0, choice = 0;
    for (int i = 0; i < setting->choice_count; i++)
        if (strcmp(setting->choices[i], value) == 0 ||
            (text_to_double(&number, value) && text_to_double(&choice, setting->choices[i]) && number == choice))
            return (i + 0.5) / setting->choice_count;
    return NAN;
}

// A value outside the range lies outside [0, 1].
static double encode(const Setting *setting, const char *value)
{
    double number = 0;
    if (setting->range == RANGE_CHOICES)
        return encode_choice(setting, value);
    if (!text_to_double(&number, value))
        return NAN;
    if (whole_levels(setting))
        return (number - setting->low + 0.5) / whole_levels(setting);
    if (setting->logarithmic)
        return number > 0 ? log(number / setting->low) / log(setting->high / setting->low) : NAN;
    return (number - setting->low) / (setting->high - setting->low);
}

// Three digits, or as many more as a narrow range needs. With a point, so that C does not divide it as an integer.
static void format_real(char out[SETTING_TEXT_BYTES], double number, const Setting *setting)
{
    double relative_span = (setting->high - setting->low) / fmax(fabs(setting->low), fabs(setting->high));
    int digits = (int)fmin(3 + floor(-log10(fmin(relative_span, 1))), 15);
    snprintf(out, SETTING_TEXT_BYTES, "%.*g", digits, number);
    number = fmin(fmax(strtod(out, NULL), setting->low), setting->high);
    int length = snprintf(out, SETTING_TEXT_BYTES, "%.15g", number);
    if (!strpbrk(out, ".e"))
        snprintf(out + length, SETTING_TEXT_BYTES - (size_t)length, ".0");
}

static void decode(char out[SETTING_TEXT_BYTES], const Setting *setting, double x)
{
    if (setting->range == RANGE_CHOICES) {
        snprintf(out, SETTING_TEXT_BYTES, "%s", setting->choices[(int)(x * setting->choice_count)]);
        return;
    }
    double number = setting->low + x * (setting->high - setting->low);
    if (whole_levels(setting))
        number = setting->low + floor(x * whole_levels(setting));
    else if (setting->logarithmic)
        number = setting->low * pow(setting->high / setting->low, x);
    if (setting->range == RANGE_WHOLE)
        snprintf(out, SETTING_TEXT_BYTES, "%.0f", number);
    else
        format_real(out, number, setting);
}

static int by_score(const void *left, const void *right)
{
    const Ranked *a = left, *b = right;
    if (a->score != b->score)
        return a->score < b->score ? -1 : 1;
    return b->trial->number - a->trial->number;
}

// A kept edit of the code moves every later score, so its gain is taken out again. One that was not kept says nothing
// about the values, and nor does a stale trial.
static size_t rank_trials(Ranked *ranked, const History *history)
{
    size_t count = 0;
    double gain_from_code = 0;
    for (size_t i = 0; i < history->count; i++) {
        const Trial *trial = &history->trials[i];
        if ((trial->edits_code && trial->status != STATUS_KEEP) || (trial->stale && i != history->best))
            continue;
        if (trial->edits_code)
            gain_from_code -= trial->margin;
        bool scored = (trial->val_bpb > 0 && trial->status != STATUS_EARLY_STOP) || i == history->best;
        ranked[count++] = (Ranked){trial, scored ? trial->val_bpb + gain_from_code : INFINITY};
    }
    qsort(ranked, count, sizeof *ranked, by_score);
    size_t modelled = 0;
    for (size_t i = 0; i < count; i++)
        if (i < BEST_MODELLED || history->trials + history->count - ranked[i].trial <= LATEST_MODELLED)
            ranked[modelled++] = ranked[i];
    return modelled;
}

static bool is_searchable(const Setting *setting)
{
    return setting->range == RANGE_CHOICES ? setting->choice_count > 1
                                           : setting->range != RANGE_NONE && setting->high > setting->low;
}

static const char *proposed_value(const Proposal *proposal, const Setting *setting)
{
    for (size_t i = 0; i < proposal->change_count; i++)
        if (strcmp(proposal->changes[i].name, setting->name) == 0)
            return proposal->changes[i].value;
    return setting->value;
}

static void observe(Space *space, const Situation *situation)
{
    const History *history = situation->history;
    const Setting *settings = space->settings.items;
    size_t width = space->settings.count;
    space->ranked = xcalloc(history->count, sizeof(Ranked));
    size_t count = rank_trials(space->ranked, history), scored = 0;
    space->points = xcalloc((count + situation->in_flight_count) * width, sizeof(double));
    for (size_t i = 0; i < count; i++) {
        scored += isfinite(space->ranked[i].score);
        for (size_t d = 0; d < width; d++) {
            char value[SETTING_TEXT_BYTES];
            bool known = trial_value(value, space->ranked[i].trial, settings[d].name);
            space->points[i * width + d] = known ? encode(&settings[d], value) : NAN;
        }
    }
    // What is running counts as bad for now, which steers the next trial elsewhere.
    for (size_t i = 0; i < situation->in_flight_count; i++) {
        const Proposal *in_flight = &situation->in_flight[i];
        if (in_flight->edit_count)
            continue;
        for (size_t d = 0; d < width; d++)
            space->points[count * width + d] = encode(&settings[d], proposed_value(in_flight, &settings[d]));
        count++;
    }
    space->seen = (Observations){space->dimensions, width, space->points, count, scored};
}

// Release *space with space_free, also on failure.
static int space_build(Space *space, const Situation *situation, Error *err)
{
    *space = (Space){0};
    if (source_settings(&space->settings, &situation->history->best_source, err) < 0)
        return -1;
    size_t width = 0;
    for (size_t i = 0; i < space->settings.count; i++)
        if (is_searchable(&space->settings.items[i]))
            space->settings.items[width++] = space->settings.items[i];
    space->settings.count = width;
    if (width == 0)
        return fail(err, SOURCE_CONFIG_PATH " has no range to search; end a setting's comment with one, such as "
                                            "[0.01..0.1 log], [2..12] or [64|128]");
    space->dimensions = xcalloc(width, sizeof(Dimension));
    for (size_t d = 0; d < width; d++)
        space->dimensions[d] = dimension_of(&space->settings.items[d]);
    observe(space, situation);
    return 0;
}

static void space_free(Space *space)
{
    settings_free(&space->settings);
    free(space->dimensions);
    free(space->ranked);
    free(space->points);
}

static Proposal write_proposal(const Space *space, const Trial *anchor, const double *moves)
{
    Proposal changes = {0};
    for (size_t d = 0; d < space->settings.count; d++) {
        const Setting *setting = &space->settings.items[d];
        char value[SETTING_TEXT_BYTES];
        if (!isnan(moves[d]))
            decode(value, setting, moves[d]);
        else if (!trial_value(value, anchor, setting->name))
            continue;
        if (strcmp(value, setting->value) != 0)
            proposal_add_change(&changes, setting->name, value);
    }
    Buffer description = {0};
    proposal_append_changes(&description, &changes);
    char *hypothesis = xformat("the tuner's choice, near exp%d", anchor->number);
    Proposal proposal = proposal_make(buffer_text(&description), hypothesis);
    proposal_add_all(&proposal, &changes);
    proposal_free(&changes);
    buffer_free(&description);
    free(hypothesis);
    return proposal;
}

int tuner_suggest(Proposal *out, const Situation *situation, Random *random, Error *err)
{
    Space space;
    int status = space_build(&space, situation, err);
    if (status == 0) {
        double *moves = xcalloc(space.settings.count, sizeof *moves);
        size_t anchor = tpe_suggest(moves, &space.seen, random);
        *out = write_proposal(&space, space.ranked[anchor].trial, moves);
        free(moves);
    }
    space_free(&space);
    return status;
}

static void describe_setting(Buffer *out, const Space *space, size_t d)
{
    size_t width = space->settings.count, lowest = 0, highest = 0;
    const double *column = space->points + d;
    for (size_t i = 1; i < tpe_good_count(&space->seen); i++) {
        lowest = column[i * width] < column[lowest * width] ? i : lowest;
        highest = column[i * width] > column[highest * width] ? i : highest;
    }
    const char *name = space->settings.items[d].name;
    char low[SETTING_TEXT_BYTES], high[SETTING_TEXT_BYTES];
    if (lowest != highest && trial_value(low, space->ranked[lowest].trial, name) &&
        trial_value(high, space->ranked[highest].trial, name))
        buffer_printf(out, " %s %s to %s;", name, low, high);
}

void tuner_describe(Buffer *out, const History *history)
{
    Space space;
    Error err;
    if (space_build(&space, &(Situation){.history = history}, &err) < 0) {
        buffer_printf(out, "It is idle: %s.\n", err.message);
    } else {
        size_t good = tpe_good_count(&space.seen);
        buffer_printf(out, "TPE over the %zu settings with a range, fitted to %zu trials. It samples around:",
                      space.settings.count, space.seen.count);
        for (size_t i = 0; i < good; i++)
            buffer_printf(out, " exp%d", space.ranked[i].trial->number);
        buffer_puts(out, good > 1 ? ".\nThese agree except in:" : ".");
        for (size_t d = 0; d < space.settings.count; d++)
            describe_setting(out, &space, d);
        buffer_putc(out, '\n');
    }
    space_free(&space);
}
