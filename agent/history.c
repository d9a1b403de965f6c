#include "agent/history.h"

#include "base/memory.h"
#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NOTE_BYTES = 400 };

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

void history_set_margin(const History *history, Trial *trial)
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

    bool has_parent = history->best_source.config && trial->status != TRIAL_BASELINE;
    bool is_best = trial->status == TRIAL_BASELINE || trial->status == TRIAL_KEPT;
    list_values(&added, source, has_parent && !is_best ? history->trials[history->best].values : "");
    added.parent = has_parent ? (int)history->best : -1;
    history_set_margin(history, &added);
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
