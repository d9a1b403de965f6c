#include "records/best_model.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "records/git.h"
#include "records/layout.h"
#include "train/checkpoint.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

char *best_model_candidate_path(const char *dir, int number, int job)
{
    char file[48];
    snprintf(file, sizeof file, "model-%d.safetensors", job);
    return experiment_path(dir, number, file);
}

// That of the training whose score the experiment's row shows.
static char *shown_model_path(const Journal *journal, const Experiment *experiment)
{
    return best_model_candidate_path(journal->dir, experiment->number, experiment_result(experiment)->job);
}

static int write_reason(const Journal *journal, const Tag *tag, const char *reason, Error *err)
{
    char *path = tag_path(journal->dir, tag->name, NO_BEST_MODEL_FILE);
    Buffer line = {0};
    text_append_printable(&line, reason, false);
    buffer_putc(&line, '\n');
    int status = file_replace(path, line.data, line.size, 0644, err);
    buffer_free(&line);
    free(path);
    return status;
}

int best_model_withdraw(const Journal *journal, const Tag *tag, Error *err)
{
    if (tag->best < 0)
        return 0;
    Error ignored; // a full disk must not keep the old model in place
    write_reason(journal, tag, "the run ended while the best was changing; the same command puts its model here",
                 &ignored);
    char *best = tag_path(journal->dir, tag->name, BEST_MODEL_FILE);
    char *waiting = shown_model_path(journal, &journal->experiments[tag->best]);
    char *folder = path_parent(waiting), *tag_folder = path_parent(best);
    int status = dir_make(folder, err);
    if (status == 0 && rename(best, waiting) < 0 && errno != ENOENT)
        status = fail_errno(err, "cannot move %s", best);
    if (status == 0)
        status = dir_sync(tag_folder, err);
    free(tag_folder);
    free(folder);
    free(waiting);
    free(best);
    return status;
}

// Another build may spell a plan differently, so its source counts too.
static bool is_model_of(const Checkpoint *checkpoint, const Experiment *experiment, const char *dir)
{
    if (strcmp(checkpoint->plan->hash.hex, experiment->plan_hash.hex) == 0)
        return true;
    char *results = path_parent(dir), *lab = path_parent(results);
    Source source = {0};
    Error unknown;
    bool same = source_load_rev(&source, lab, experiment->commit.hex, &unknown) == 0 &&
                strcmp(source.config, checkpoint->source.config) == 0 &&
                strcmp(source.model, checkpoint->source.model) == 0;
    source_free(&source);
    free(lab);
    free(results);
    return same;
}

// True, with its plan's hash, if the file is a model and not the best's.
static bool is_another_model(Digest *hash, const char *path, const Journal *journal, const Tag *tag)
{
    Checkpoint checkpoint;
    Error ignored;
    bool opened = checkpoint_open(&checkpoint, path, &ignored) == 0;
    *hash = opened ? checkpoint.plan->hash : (Digest){0};
    bool other = opened && (tag->best < 0 || !is_model_of(&checkpoint, &journal->experiments[tag->best], journal->dir));
    checkpoint_close(&checkpoint);
    return other;
}

// Less its number and ending, unless `rest` has them.
static char *set_aside_path(const Journal *journal, const Tag *tag, Digest plan_hash, const char *rest)
{
    char file[64];
    snprintf(file, sizeof file, "plan-%.12s-%s", plan_hash.hex, rest);
    return tag_path(journal->dir, tag->name, file);
}

// A model was set aside if its verdict was lost, and waits under a plain name if an earlier version trained it.
static int promote(const char *path, const Journal *journal, const Tag *tag, Error *err)
{
    const Experiment *best = &journal->experiments[tag->best];
    char *places[] = {shown_model_path(journal, best), experiment_path(journal->dir, best->number, "model.safetensors"),
                      set_aside_path(journal, tag, best->plan_hash, "1.safetensors")};
    size_t count = *experiment_result(best)->cause ? 1 : COUNT_OF(places);
    int status = 0;
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        if (i < count && status == 0 && !path_exists(path) && rename(places[i], path) < 0 && errno != ENOENT)
            status = fail_errno(err, "cannot move %s", places[i]);
        free(places[i]);
    }
    return status;
}

int best_model_settle(const Journal *journal, const Tag *tag, Error *err)
{
    char *path = tag_path(journal->dir, tag->name, BEST_MODEL_FILE);
    char *reason = tag_path(journal->dir, tag->name, NO_BEST_MODEL_FILE);
    Digest found;
    char *waiting = tag->best < 0 ? NULL : shown_model_path(journal, &journal->experiments[tag->best]);
    bool in_the_way =
        is_another_model(&found, path, journal, tag) || (waiting && path_exists(waiting) && path_exists(path));
    free(waiting);
    char *aside = set_aside_path(journal, tag, found, "");
    int status = in_the_way ? path_move_aside(path, aside, ".safetensors", err) : 0;
    free(aside);
    if (status == 0 && tag->best >= 0)
        status = promote(path, journal, tag, err);
    Error why, ignored; // the run says it too, where a full disk has no room for the file
    if (status == 0 && tag->best >= 0 && best_model_check(journal, tag, &why) < 0)
        write_reason(journal, tag, why.message, &ignored);
    else if (status == 0)
        unlink(reason);
    free(reason);
    free(path);
    return status;
}

void best_model_drop_candidates(const char *dir, const Experiment *experiment)
{
    for (int i = 0; i < experiment->training_count; i++) {
        char *path = best_model_candidate_path(dir, experiment->number, experiment->trainings[i].job);
        unlink(path);
        free(path);
    }
}

int best_model_check(const Journal *journal, const Tag *tag, Error *err)
{
    if (tag->best < 0)
        return fail(err, "the tag has no best yet");
    const Experiment *best = &journal->experiments[tag->best];
    char *path = tag_path(journal->dir, tag->name, BEST_MODEL_FILE), *waiting = shown_model_path(journal, best);
    const char *cause = experiment_result(best)->cause;
    int status = 0;
    Digest found;
    if (is_another_model(&found, path, journal, tag))
        status = fail(err, BEST_MODEL_FILE " is not the model of exp%d, the best", best->number);
    else if (!path_exists(path) && path_exists(waiting))
        status = fail(err, "the model of exp%d, the best, is still at %s", best->number, waiting);
    else if (!path_exists(path))
        status = fail(err, "there is no " BEST_MODEL_FILE " for exp%d, the best: %s", best->number,
                      *cause ? cause : "its file is gone");
    if (status < 0 && !path_exists(waiting)) {
        Words options = {0};
        Buffer command = {0};
        protocol_add_options(&options, &tag->protocol);
        for (size_t i = 0; i < options.count; i++) {
            buffer_putc(&command, ' ');
            text_append_shell_word(&command, options.items[i]);
        }
        error_set(err, "%s. To train it again: autoresearch train --rev %.12s%s --save FILE", err->message,
                  best->commit.hex, buffer_text(&command));
        buffer_free(&command);
        words_free(&options);
    }
    free(waiting);
    free(path);
    return status;
}
