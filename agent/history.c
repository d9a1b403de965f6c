#include "agent/history.h"

#include "base/memory.h"
#include "base/text.h"
#include "records/conditions.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NOTE_BYTES = 400 };
const int trial_loss_points[TRIAL_LOSSES] = {1, 4, 9, 14, 19};

static bool find_value(char out[SETTING_TEXT_BYTES], const char *lines, const char *name)
{
    size_t length = strlen(name);
    for (const char *line = lines; *line; line = strchr(line, '\n') + 1) {
        if (*line == *name && strncmp(line, name, length) == 0 && line[length] == '=') {
            const char *value = line + length + 1;
            snprintf(out, SETTING_TEXT_BYTES, "%.*s", (int)strcspn(value, "\n"), value);
            return true;
        }
    }
    return false;
}

static bool has_every_name(const Settings *settings, const char *lines)
{
    bool found = true;
    for (const char *line = lines; *line && found; line = strchr(line, '\n') + 1) {
        char *name = xformat("%.*s", (int)strcspn(line, "="), line);
        found = settings_find(settings, name) != NULL;
        free(name);
    }
    return found;
}

// Lists only what differs from `inherited`, unless the source has dropped one of those settings.
static void list_values(Trial *trial, const Source *source, const char *inherited)
{
    Buffer lines = {0};
    Settings settings = {0};
    Error err;
    trial->inherited = "";
    // A source whose settings cannot be read has none to learn from.
    if (source->config && source_settings(&settings, source, &err) == 0) {
        if (has_every_name(&settings, inherited))
            trial->inherited = inherited;
        for (size_t i = 0; i < settings.count; i++) {
            const Setting *setting = &settings.items[i];
            char before[SETTING_TEXT_BYTES];
            if (!find_value(before, trial->inherited, setting->name) || strcmp(before, setting->value) != 0)
                buffer_printf(&lines, "%s=%s\n", setting->name, setting->value);
        }
        settings_free(&settings);
    }
    trial->values = xstrdup(buffer_text(&lines)); // without the buffer's spare room
    buffer_free(&lines);
}

static char *pack_text(char **next, const char *text)
{
    char *packed = *next;
    *next = stpcpy(packed, text) + 1;
    return packed;
}

// Copies the note and what the proposers read of the proposal into one block, as a block for each text would cost more
// than the texts.
static void pack_texts(Trial *trial, const Proposal *from, const char *note)
{
    const char *description = from->description ? from->description : "";
    size_t lists = from->change_count * sizeof(Change) + from->edit_count * sizeof(Edit);
    size_t bytes = lists + strlen(note) + strlen(description) + 3;
    for (size_t i = 0; i < from->change_count; i++)
        bytes += strlen(from->changes[i].name) + strlen(from->changes[i].value) + 2;
    for (size_t i = 0; i < from->edit_count; i++)
        bytes += strlen(from->edits[i].file) + strlen(from->edits[i].find) + strlen(from->edits[i].replace) + 3;

    trial->block = xmalloc(bytes);
    char *next = (char *)trial->block + lists;
    Proposal to = {.changes = trial->block, .change_count = from->change_count, .edit_count = from->edit_count};
    to.edits = (Edit *)(to.changes + to.change_count);
    to.description = pack_text(&next, description);
    to.hypothesis = to.wish = pack_text(&next, "");
    for (size_t i = 0; i < to.change_count; i++) {
        to.changes[i].name = pack_text(&next, from->changes[i].name);
        to.changes[i].value = pack_text(&next, from->changes[i].value);
    }
    for (size_t i = 0; i < to.edit_count; i++) {
        to.edits[i].file = pack_text(&next, from->edits[i].file);
        to.edits[i].find = pack_text(&next, from->edits[i].find);
        to.edits[i].replace = pack_text(&next, from->edits[i].replace);
    }
    trial->proposal = to;
    trial->note = pack_text(&next, note);
}

static void set_margin(const History *history, Trial *trial)
{
    double before = trial->parent >= 0 ? history->trials[trial->parent].val_bpb : 0;
    trial->compared = before > 0 && trial->val_bpb > 0;
    trial->margin = trial->compared ? trial->val_bpb - before : 0;
}

void history_add(History *history, const Trial *trial, const Source *source)
{
    Trial added = *trial;
    Buffer note = {0};
    text_append_clipped(&note, trial->note ? trial->note : "", NOTE_BYTES);
    pack_texts(&added, &trial->proposal, buffer_text(&note));
    buffer_free(&note);

    bool has_parent = history->best_source.config && trial->status != STATUS_BASELINE;
    bool is_best = trial->status == STATUS_BASELINE || trial->status == STATUS_KEEP;
    list_values(&added, source, has_parent && !is_best ? history->trials[history->best].values : "");
    added.parent = has_parent ? (int)history->best : -1;
    set_margin(history, &added);
    added.edits_code = has_parent && source->config && !source_same_code(&history->best_source, source);
    if (is_best) {
        Source best = source_copy(source);
        source_free(&history->best_source);
        history->best_source = best;
        history->best = history->count;
    }
    history->trials = array_grow(history->trials, history->count, sizeof added);
    history->trials[history->count++] = added;
}

void history_free(History *history)
{
    for (size_t i = 0; i < history->count; i++) {
        free(history->trials[i].block);
        free(history->trials[i].values);
    }
    free(history->trials);
    source_free(&history->best_source);
    *history = (History){0};
}

bool trial_value(char out[SETTING_TEXT_BYTES], const Trial *trial, const char *name)
{
    return find_value(out, trial->values, name) || find_value(out, trial->inherited, name);
}

// ---- Following the journal ----

// `result` is NULL for a trial that is stale.
static void set_figures(Trial *trial, const Journal *journal, const TrainingRecord *result)
{
    static const TrainingRecord none;
    trial->stale = !result;
    Curve curve =
        result ? result_curve_load(journal->dir, &journal->experiments[trial->number], result).brief : (Curve){0};
    for (int i = 0; i < TRIAL_LOSSES; i++)
        trial->losses[i] = curve.steps[trial_loss_points[i]] ? curve.loss[trial_loss_points[i]] : 0;
    result = result ? result : &none;
    trial->val_bpb = result->val_bpb;
    trial->steps = (double)result->num_steps;
    trial->tokens_per_second = result->tokens_per_second;
    trial->memory_gb = result->peak_vram_mb / 1024;
}

// A crash has no figure that could be out of date.
static void refresh_trial(Trial *trial, const Journal *journal, Present present)
{
    const Experiment *experiment = &journal->experiments[trial->number];
    const TrainingRecord *shown = experiment_result(experiment), *result = present_result(present, experiment);
    if (!result && present_includes(present, shown))
        result = shown;
    if (trial->status != STATUS_CRASH && (!result || trial->stale || result->val_bpb != trial->val_bpb))
        set_figures(trial, journal, result);
}

static void add_experiment(History *history, TagStore *store, const Experiment *experiment)
{
    Source source = {0};
    Error err;
    if (repo_read_source(&source, store->repo, experiment->commit.hex, &err) < 0) {
        activity_say(&store->activity, "warning: the proposers will not know of exp%d: %s", experiment->number,
                     err.message);
        return;
    }
    Trial trial = {
        .number = experiment->number,
        .status = experiment->status == STATUS_TIMEOUT ? STATUS_CRASH : experiment->status,
        .by_llm = *experiment->proposer && strcmp(experiment->proposer, PROPOSER_TUNER) != 0,
        .note = (char *)experiment->notes,
        .params_millions = (double)experiment->size.params / 1e6,
    };
    proposal_from_text(&trial.proposal, experiment->proposal, &err); // a baseline has none
    set_figures(&trial, &store->journal, experiment_result(experiment));
    history_add(history, &trial, &source);
    proposal_free(&trial.proposal);
    source_free(&source);
}

void history_follow(History *history, TagStore *store)
{
    while (history->rows_seen < store->journal.row_count) {
        const Experiment *experiment = store_experiment(store, store->journal.rows[history->rows_seen++]);
        bool failed_baseline = experiment->parent < 0 && experiment->status != STATUS_BASELINE;
        if (experiment->tag == store->tag && !failed_baseline)
            add_experiment(history, store, experiment);
        journal_forget_proposal(&store->journal, experiment->number);
    }
    Present present = present_of(&store->journal, store_tag(store));
    for (size_t i = 0; i < history->count; i++) {
        refresh_trial(&history->trials[i], &store->journal, present);
        set_margin(history, &history->trials[i]);
    }
}

double note_forecast(const char *note)
{
    const char *own = strstr(note, "val_bpb "), *best = strstr(note, "'s ");
    if (!text_starts_with(note, "screened out at ") || !own || !best)
        return NAN;
    return strtod(own + strlen("val_bpb "), NULL) / strtod(best + strlen("'s "), NULL) - 1;
}

double trial_shortfall(const Trial *trial, const History *history)
{
    if (trial->status == STATUS_EARLY_STOP)
        return note_forecast(trial->note) * history->trials[history->best].val_bpb;
    return trial->status == STATUS_DISCARD && trial->compared ? trial->margin : NAN;
}

bool history_admits(const History *history, const Proposal *proposal)
{
    Source source = {0};
    bool applies = proposal_apply(&source, &history->best_source, proposal, &(Error){0}) == 0;
    source_free(&source);
    return applies;
}

typedef struct {
    const Trial *trial;
    double shortfall;
} Miss;

// Of equals, the later first.
static int by_shortfall(const void *left, const void *right)
{
    const Miss *a = left, *b = right;
    if (a->shortfall != b->shortfall)
        return a->shortfall < b->shortfall ? -1 : 1;
    return (a->trial < b->trial) - (a->trial > b->trial);
}

// Applying a proposal is slow, so only the closest are tried.
NearMisses history_near_misses(const History *history, double noise)
{
    double limit = fmax(noise, 0.0005 * history->trials[history->best].val_bpb);
    Miss *misses = xcalloc(history->count, sizeof *misses);
    size_t count = 0;
    for (const Trial *trial = history->trials; trial < history->trials + history->count; trial++) {
        double shortfall = trial->stale ? NAN : trial_shortfall(trial, history);
        if (shortfall <= limit)
            misses[count++] = (Miss){trial, shortfall};
    }
    qsort(misses, count, sizeof *misses, by_shortfall);
    NearMisses near = {0};
    for (size_t i = 0; i < count && near.count < MOST_NEAR_MISSES; i++)
        if (history_admits(history, &misses[i].trial->proposal))
            near.trials[near.count++] = misses[i].trial;
    free(misses);
    return near;
}
