#include "report/night/influence.h"

#include "base/memory.h"
#include "base/text.h"
#include "report/night/description.h"
#include "report/night/scores.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_SETTINGS = 500, LEAST_FREEDOM = 2 };
// The share of nights in which noise alone gives any effect at all.
static const double FALSE_ALARMS = 0.05;

static bool same_value(const char *a, const char *b)
{
    double x, y;
    return text_to_double(&x, a) && text_to_double(&y, b) ? x == y : strcmp(a, b) == 0;
}

static bool is_lone_trial(const Row *row)
{
    return row->kind != ROW_BASELINE && row->change_count == 1 && !row->changes_more && !isnan(row->gain);
}

// How far a difference between two single scores must go to be more than noise; NAN if that was not measured. Each lone
// trial is another chance of a fluke, so they share FALSE_ALARMS.
static double noise_reach(const Night *night)
{
    double squares = 0;
    int freedom = 0, trials = 0;
    for (const Row *row = night->rows; row < night->rows + night->row_count; row++) {
        trials += is_lone_trial(row);
        if (isnan(row->val_bpb) || row->experiment->training_count < 2)
            continue;
        Moments scores = scores_like(night, row->experiment, row);
        squares += scores.squares;
        freedom += scores.count > 1 ? scores.count - 1 : 0;
    }
    double noise = freedom >= LEAST_FREEDOM ? fmax(sqrt(squares / freedom), 1e-6) : night->noise;
    return noise * student_quantile(1 - FALSE_ALARMS / 2 / fmax(trials, 1), (int)fmax(freedom, LEAST_FREEDOM));
}

static void find_effects(Influences *influences, const Night *night)
{
    double reach = noise_reach(night);
    for (const Row *row = night->rows; row < night->rows + night->row_count; row++) {
        if (!is_lone_trial(row))
            continue;
        Moments before = scores_like(night, &night->journal->experiments[row->experiment->parent], row);
        Moments after = scores_like(night, row->experiment, row);
        if (before.count == 0 || after.count == 0)
            continue;
        Effect effect = {row, before.mean - after.mean, reach * sqrt(1.0 / before.count + 1.0 / after.count)};
        if (fabs(effect.gain) > effect.reach) {
            influences->effects = array_grow(influences->effects, influences->effect_count, sizeof effect);
            influences->effects[influences->effect_count++] = effect;
        }
    }
}

static Influence *find_setting(Influences *influences, const char *name)
{
    for (size_t i = 0; i < influences->count; i++)
        if (strcmp(influences->items[i].name, name) == 0)
            return &influences->items[i];
    if (influences->count == MOST_SETTINGS)
        return NULL;
    influences->items = array_grow(influences->items, influences->count, sizeof *influences->items);
    influences->items[influences->count] = (Influence){.name = name, .first = "", .last = ""};
    return &influences->items[influences->count++];
}

// `gained` says that the row was measured to be better than what it changed.
static void count_change(Influence *setting, const Row *row, SettingChange change, bool in_winner, bool gained)
{
    setting->trials++;
    setting->alone += is_lone_trial(row);
    if (setting->keeps == 0 && (!*setting->first || (in_winner && *change.from)))
        setting->first = change.from;
    if (!in_winner)
        return;
    // Beating a value that itself came in unmeasured says nothing about the baseline's.
    bool was_unmeasured = influence_changed(setting) && !setting->won;
    setting->won = gained && !was_unmeasured;
    setting->keeps++;
    setting->last = change.to;
}

// A discard may have set a kept value against the baseline's, and then it has the last word.
static void weigh_effect(Influence *setting, const Effect *effect)
{
    SettingChange change = effect->row->changes[0];
    if (effect->row->kind != ROW_KEEP && same_value(change.from, setting->last) &&
        same_value(change.to, setting->first))
        setting->won = effect->gain < 0;
}

// A keep whose changes are not on record may have changed those settings again that it alludes to; with no
// description, any.
static void forget_doubtful_values(Influences *influences, const char *description)
{
    for (Influence *setting = influences->items; setting < influences->items + influences->count; setting++)
        if (*setting->last && (!description || description_alludes_to(description, setting->name)))
            setting->last = "";
}

// A results file holds one score for each experiment and no noise, so there its log's own verdict is all there is.
static void count_changes(Influences *influences, const Night *night)
{
    size_t next = 0;
    for (const Row *row = night->rows; row < night->rows + night->row_count; row++) {
        bool measured = next < influences->effect_count && influences->effects[next].row == row;
        const Effect *effect = measured ? &influences->effects[next++] : NULL;
        bool gained = night->journal ? effect && effect->gain > 0 : is_lone_trial(row) && row->gain > 0;
        bool in_winner = row->kind == ROW_KEEP && night->best && row <= night->best;
        bool lost = row->after_lost_keep || (row->kind == ROW_KEEP && row->experiment && row->experiment->lost);
        if (lost || (in_winner && !row->experiment))
            forget_doubtful_values(influences, lost ? NULL : row->description);
        for (int i = 0; i < row->change_count && row->kind != ROW_BASELINE; i++) {
            Influence *setting = find_setting(influences, row->changes[i].name);
            if (setting)
                count_change(setting, row, row->changes[i], in_winner, gained);
            if (setting && effect)
                weigh_effect(setting, effect);
        }
    }
    for (size_t i = 0; i < influences->count; i++)
        influences->items[i].won &= influence_changed(&influences->items[i]);
}

static int compare_influences(const void *left, const void *right)
{
    const Influence *a = left, *b = right;
    if (a->won != b->won || (a->keeps > 0) != (b->keeps > 0))
        return a->won != b->won ? b->won - a->won : b->keeps - a->keeps;
    return strcmp(a->name, b->name);
}

static int compare_effects(const void *left, const void *right)
{
    const Effect *a = left, *b = right;
    double size_a = fabs(a->gain), size_b = fabs(b->gain);
    return size_a != size_b ? compare_numbers(&size_b, &size_a) : (a->row > b->row) - (a->row < b->row);
}

Influences influences_of(const Night *night)
{
    Influences out = {0};
    if (night->tag)
        find_effects(&out, night);
    count_changes(&out, night);
    if (out.count > 0)
        qsort(out.items, out.count, sizeof *out.items, compare_influences);
    if (out.effect_count > 0)
        qsort(out.effects, out.effect_count, sizeof *out.effects, compare_effects);
    return out;
}

bool influence_changed(const Influence *influence)
{
    return *influence->last && !same_value(influence->first, influence->last);
}

void influences_free(Influences *influences)
{
    free(influences->items);
    free(influences->effects);
    *influences = (Influences){0};
}
