#include "records/tag_store.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "records/best_model.h"
#include "records/conditions.h"
#include "records/diff_file.h"
#include "records/record_fields.h"
#include "records/records.h"
#include "records/tag_git.h"

#include <dirent.h>
#include <glob.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int store_open(TagStore *out, const char *dataset, const char *name, FILE *stream, Error *err)
{
    *out = (TagStore){.tag = -1, .claim = -1};
    char *dir = NULL;
    if (repo_open(&out->repo, ".", err) < 0 || results_dir_of(&dir, dataset, err) < 0)
        return -1;
    out->name = xstrdup(name ? name : strrchr(dir, '/') + 1);
    activity_open(&out->activity, stream, tag_path(dir, out->name, ACTIVITY_FILE));
    // A request to stop that predates the claim was meant for an earlier run.
    char *stop = tag_path(dir, out->name, STOP_FILE);
    bool failed = tag_check_name(out->name, err) < 0 || (out->claim = tag_claim(dir, out->name, err)) < 0 ||
                  path_remove(stop, err) < 0 || journal_open(&out->journal, dir, err) < 0;
    free(stop);
    free(dir);
    if (failed)
        return -1;
    const Journal *journal = &out->journal;
    if (journal->skipped_lines > journal->torn)
        activity_say(&out->activity, "warning: passed over %d broken lines of %s/%s",
                     journal->skipped_lines - journal->torn, journal->dir, JOURNAL_FILE);
    out->tag = journal_find_tag(journal, out->name);
    return 0;
}

void store_close(TagStore *store)
{
    activity_close(&store->activity);
    journal_close(&store->journal);
    repo_close(store->repo);
    if (store->name && store->claim >= 0)
        close(store->claim);
    free(store->name);
}

int store_add_start(TagStore *store, const Tag *start, Error *err)
{
    if (journal_write(&store->journal, record_start(start), err) < 0)
        return -1;
    store->tag = journal_find_tag(&store->journal, store->name);
    return 0;
}

// For what the night can go on without.
static void warn_if_failed(TagStore *store, int status, const Error *err)
{
    if (status < 0)
        activity_say(&store->activity, "warning: %s", err->message);
}

static int write_experiment_file(const TagStore *store, int number, const char *file, const char *text, Error *err)
{
    char *path = experiment_path(store->journal.dir, number, file);
    int status = file_replace(path, text, strlen(text), 0644, err);
    free(path);
    return status;
}

// Its ref, its folder and its diffs.
static int publish_experiment(TagStore *store, const Experiment *experiment, Error *err)
{
    char *dir = experiment_path(store->journal.dir, experiment->number, NULL);
    Buffer diff = {0}, resolved = {0};
    bool failed = refs_set_experiment(store, experiment, err) < 0 || dir_make(dir, err) < 0 ||
                  repo_diff(&diff, store->repo, experiment->commit, err) < 0 ||
                  write_experiment_file(store, experiment->number, DIFF_FILE, buffer_text(&diff), err) < 0 ||
                  diff_resolved(&resolved, store->repo, experiment, err) < 0 ||
                  write_experiment_file(store, experiment->number, RESOLVED_DIFF_FILE, buffer_text(&resolved), err) < 0;
    buffer_free(&resolved);
    buffer_free(&diff);
    free(dir);
    return failed ? -1 : 0;
}

static void pass_name(int *next, const char *name, const Journal *journal)
{
    int number = experiment_number_in(name);
    if (number >= *next && number < journal->experiment_count + JOURNAL_LONGEST_GAP)
        *next = number + 1;
}

static void pass_folders(int *next, const Journal *journal)
{
    char *path = xformat("%s/" EXPERIMENTS_DIR, journal->dir);
    DIR *folder = opendir(path);
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        pass_name(next, entry->d_name, journal);
    if (folder)
        closedir(folder);
    free(path);
}

static void pass_refs(int *next, Repo *repo, const char *folder, const char *owner, const Journal *journal)
{
    char *glob = xformat(REFS_PREFIX "%s%s/exp*", folder, owner);
    Words names = repo_list_refs(repo, glob, NULL);
    for (size_t i = 0; i < names.count; i++)
        pass_name(next, strrchr(names.items[i], '/') + 1, journal);
    words_free(&names);
    free(glob);
}

int numbering_next(const Journal *journal, Repo *repo, const char *tag)
{
    int next = journal->experiment_count;
    pass_folders(&next, journal);
    if (repo)
        pass_refs(&next, repo, "manual/", strrchr(journal->dir, '/') + 1, journal);
    if (repo && *tag)
        pass_refs(&next, repo, "", tag, journal);
    return next;
}

static bool has_ref(Repo *repo, const char *folder, const char *owner, int number)
{
    char *name = xformat(REFS_PREFIX "%s%s/exp%d", folder, owner, number);
    bool found = repo_has_ref(repo, name);
    free(name);
    return found;
}

// Listing costs more with each experiment, so after the first time it is done only if the journal's next is taken.
static int choose_number(TagStore *store)
{
    const Journal *journal = &store->journal;
    int next = journal->experiment_count;
    char *folder = experiment_path(journal->dir, next, NULL);
    if (!store->has_numbered || path_exists(folder) || has_ref(store->repo, "", store->name, next) ||
        has_ref(store->repo, "manual/", strrchr(journal->dir, '/') + 1, next))
        next = numbering_next(journal, store->repo, store->name);
    store->has_numbered = true;
    free(folder);
    return next;
}

// The journal is locked from choosing the number to recording it, as other tags and manual runs take numbers too.
static int commit_and_append(TagStore *store, Experiment *experiment, const SourceForms *forms, Error *err)
{
    if (journal_lock(&store->journal, err) < 0)
        return -1;
    if (experiment->number < 0)
        experiment->number = choose_number(store);
    int status = 0;
    if (experiment->parent < 0)
        experiment->commit = store_tag(store)->base;
    else
        status = commits_write_experiment(store, experiment, forms, err);
    if (status == 0)
        status = journal_append(&store->journal, record_experiment(store->name, experiment), err);
    journal_unlock(&store->journal);
    return status;
}

int store_add_experiment(TagStore *store, Experiment *made, const SourceForms *forms, Error *err)
{
    const Experiment *old = made->number >= 0 ? store_experiment(store, made->number) : NULL;
    bool moves = old && made->parent >= 0;
    bool replaces = old && old->commit.hex[0] && (moves || strcmp(old->commit.hex, store_tag(store)->base.hex) != 0);
    if ((replaces && refs_keep_former(store, old, err) < 0) || commit_and_append(store, made, forms, err) < 0)
        return -1;
    const Experiment *experiment = store_experiment(store, made->number);
    if (moves)
        activity_say(&store->activity, "exp%d won on an older base; trying it on exp%d", made->number, made->parent);
    else if (*experiment->proposer)
        activity_say(&store->activity, "exp%d: %s (%s)", made->number, experiment->description, experiment->proposer);
    else
        activity_say(&store->activity, "exp%d: baseline", made->number);
    if (publish_experiment(store, experiment, err) < 0)
        return -1;
    refs_release(store, &made->commit);
    return 0;
}

static int append_log(const TagStore *store, int number, const TrainingRecord *training, const char *text, Error *err)
{
    char *path = experiment_path(store->journal.dir, number, LOG_FILE);
    FILE *log = fopen(path, "ae");
    bool written = log && fprintf(log, "=== %s, seed %" PRId64 ", commit %.12s ===\n%s",
                                  purpose_names[training->purpose], training->seed, training->commit.hex, text) >= 0;
    int status = (log && fclose(log) != 0) || !written ? fail_errno(err, "cannot write %s", path) : 0;
    free(path);
    return status;
}

// The curve, profile and diagnostics of an open experiment are those of its latest training on the protocol's seed,
// unless that failed and an earlier one did not.
static int keep_files(const TagStore *store, int number, const TrainingRecord *training, TrainingFiles files,
                      Error *err)
{
    const Experiment *experiment = store_experiment(store, number);
    if (training->purpose == PURPOSE_SCORE && experiment->status == STATUS_OPEN &&
        (training->outcome == OUTCOME_OK || !present_result((Present){0}, experiment))) {
        char *kept = best_model_candidate_path(store->journal.dir, number, training->job);
        rename(files.model_path, kept); // a training that failed has saved none
        free(kept);
        if (loss_curve_save(files.curve, store->journal.dir, number, err) < 0 ||
            (files.profile && write_experiment_file(store, number, PROFILE_FILE, files.profile, err) < 0) ||
            (files.diagnostics && write_experiment_file(store, number, DIAGNOSTICS_FILE, files.diagnostics, err) < 0))
            return -1;
    }
    return append_log(store, number, training, files.log, err);
}

static void announce_change(TagStore *store, const Experiment *experiment, const TrainingRecord *training)
{
    Present present = present_of(&store->journal, store_tag(store));
    if (!present.latest || training->job < present.latest->job || present_includes(present, training))
        return;
    Buffer what = {0};
    conditions_describe_difference(&what, conditions_of(&store->journal, experiment, present.latest),
                                   conditions_of(&store->journal, experiment, training));
    activity_say(&store->activity, "%s changed, so earlier scores no longer compare", buffer_text(&what));
    buffer_free(&what);
}

static void announce_training(TagStore *store, int number, const TrainingRecord *training)
{
    static const char *const roles[] = {"training", "confirmation", "noise check", "final check", "probe"};
    // The verdict tells of a first training that went as usual.
    if (training->purpose == PURPOSE_SCORE && !training->slow &&
        (training->outcome == OUTCOME_OK || training->outcome == OUTCOME_HOPELESS))
        return;
    Buffer line = {0};
    buffer_printf(&line, "exp%d: %s on seed %" PRId64 ": ", number, roles[training->purpose], training->seed);
    if (training->outcome == OUTCOME_OK)
        buffer_printf(&line, "%.6f", training->val_bpb);
    else
        buffer_puts(&line, training->cause);
    if (training->slow)
        buffer_printf(&line, "; slow, at %.0f tokens/s%s%s", training->tokens_per_second,
                      *training->throttle ? ": " : "", training->throttle);
    activity_say(&store->activity, "%s", line.data);
    buffer_free(&line);
}

int store_add_training(TagStore *store, int number, const TrainingRecord *training, TrainingFiles files, Error *err)
{
    announce_change(store, store_experiment(store, number), training);
    warn_if_failed(store, keep_files(store, number, training, files, err), err);
    if (training->outcome == OUTCOME_OK && *training->cause)
        activity_say(&store->activity, "warning: %s", training->cause);
    announce_training(store, number, training);
    if (journal_write(&store->journal, record_training(store->name, number, training), err) < 0)
        return -1;
    const Experiment *experiment = store_experiment(store, number);
    const TrainingRecord *result = present_result(present_of(&store->journal, store_tag(store)), experiment);
    Error ignored; // early stopping does without a rerun's curve that could not be saved
    if (experiment->status != STATUS_OPEN && result && result->job == training->job)
        result_curve_save(store->journal.dir, number, result->job, files.curve, &ignored);
    return 0;
}

int store_add_probe(TagStore *store, const Probe *probe, const LossCurve *curve, Error *err)
{
    const TrainingRecord *training = &probe->training;
    if (curve)
        warn_if_failed(store, probe_curve_save(store->journal.dir, store->name, training->job, curve, err), err);
    if (journal_write(&store->journal, record_probe(store->name, probe), err) < 0)
        return -1;
    if (training->outcome == OUTCOME_OK)
        activity_say(&store->activity, "probe: %s: %.6f", probe->description, training->val_bpb);
    else
        activity_say(&store->activity, "probe: %s: %s", probe->description, training->cause);
    return 0;
}

// Only the best model is kept: those of the tag's other experiments go once it is in its place.
static int settle_models(TagStore *store, const int *numbers, int count, Error *err)
{
    if (best_model_settle(&store->journal, store_tag(store), err) < 0)
        return -1;
    for (int i = 0; i < count; i++) {
        if (numbers[i] >= 0 && store_experiment(store, numbers[i])->status != STATUS_OPEN)
            best_model_drop_candidates(store->journal.dir, store_experiment(store, numbers[i]));
    }
    return 0;
}

// The journal must be locked.
static void write_table(TagStore *store)
{
    bool was_aside = store->table.aside;
    Error err;
    warn_if_failed(store, results_table_write(&store->table, &store->journal, &err), &err);
    warn_if_failed(store, tensorboard_update(&store->tensorboard, &store->journal, store->tag, &err), &err);
    if (store->table.aside && !was_aside)
        activity_say(&store->activity, RESULTS_ASIDE_NOTICE, store->journal.dir);
}

int store_add_verdict(TagStore *store, Experiment verdict, Error *err)
{
    int number = verdict.number;
    bool wins = verdict.status == STATUS_BASELINE || verdict.status == STATUS_KEEP;
    int former = store_tag(store)->best;
    if ((wins && best_model_withdraw(&store->journal, store_tag(store), err) < 0) ||
        journal_lock(&store->journal, err) < 0)
        return -1;
    verdict.trainings = store_experiment(store, number)->trainings;
    int status = journal_append(&store->journal, record_verdict(store->name, &verdict), err);
    if (status == 0)
        write_table(store);
    journal_unlock(&store->journal);
    if (status < 0)
        return -1;

    if (wins) {
        warn_if_failed(store, settle_models(store, (int[]){former, number}, 2, err), err);
        warn_if_failed(store, refs_move_branch(store, err), err);
    } else {
        best_model_drop_candidates(store->journal.dir, store_experiment(store, number));
    }
    char score[32] = "";
    if (experiment_score(store_experiment(store, number)) > 0)
        snprintf(score, sizeof score, " %.6f", experiment_score(store_experiment(store, number)));
    activity_say(&store->activity, "exp%d: %s%s%s%s", number, experiment_status_name(verdict.status), score,
                 *verdict.notes ? ", " : "", verdict.notes);
    return 0;
}

// What file_replace was writing when a run was killed. A recent one may be another run's.
static void remove_drafts(const char *dir)
{
    enum { STALE_SECONDS = 60 };
    char *pattern =
        xformat("%s/{%s,%s,tags/*/%s,experiments/*/*}.??????.tmp", dir, RESULTS_FILE, STATUS_FILE, STATUS_FILE);
    glob_t found = {0};
    glob(pattern, GLOB_BRACE | GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct stat info;
        if (lstat(found.gl_pathv[i], &info) == 0 && clock_wall() - (double)info.st_mtime > STALE_SECONDS)
            unlink(found.gl_pathv[i]);
    }
    globfree(&found);
    free(pattern);
}

int store_catch_up(TagStore *store, Error *err)
{
    for (int i = 0; i < store_tag(store)->experiment_count; i++) {
        const Experiment *experiment = store_experiment(store, store_tag(store)->experiments[i]);
        if (experiment->status == STATUS_OPEN && publish_experiment(store, experiment, err) < 0)
            return -1;
    }
    refs_release(store, NULL);
    if (settle_models(store, store_tag(store)->experiments, store_tag(store)->experiment_count, err) < 0)
        return -1;
    remove_drafts(store->journal.dir);
    if (refs_move_branch(store, err) < 0 || journal_lock(&store->journal, err) < 0)
        return -1;
    write_table(store);
    journal_unlock(&store->journal);
    return 0;
}
