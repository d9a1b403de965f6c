// What a run writes down. A commit reaches the disk before the journal names it, and everything else follows from the
// journal, so record_catch_up can finish whatever a kill cut short.
#include "agent/loop/run_state.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "records/best_model.h"
#include "records/layout.h"
#include "records/numbering.h"
#include "records/records.h"
#include "records/results_table.h"

#include <glob.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REPLACED_BASE "-replaced" // after expN, in the ref of a baseline that the user changed before it had a score

// For what the night can go on without.
static void warn_if_failed(Run *run, int status, const Error *err)
{
    if (status < 0)
        activity_say(&run->activity, "warning: %s", err->message);
}

Vetter record_vetter(const Run *run, int except)
{
    const Tag *tag = run_tag(run);
    Vetter vetter = vetter_make(run->compile, &run->base, &run->journal, tag, except);
    SourceForms best = {0};
    Error unreadable;
    if (tag->best >= 0 &&
        repo_read_forms(&best, run->repo, run_experiment(run, tag->best)->commit.hex, &unreadable) == 0)
        vetter.auto_rows = auto_value_of(&best, MICRO_BATCH_SETTING);
    source_forms_free(&best);
    return vetter;
}

char *record_branch_name(const Run *run)
{
    return xformat("refs/heads/autoresearch/%s", run->tag_name);
}

static int set_own_ref(Run *run, const char *leaf, CommitId commit, Error *err)
{
    char *name = xformat(REFS_PREFIX "%s/%s", run->tag_name, leaf);
    int status = repo_set_ref(run->repo, name, commit, err);
    free(name);
    return status;
}

// The journal may have forgotten it, if the baseline was changed or lines were lost; its ref then speaks for it.
static bool is_own_commit(Run *run, CommitId commit)
{
    const Tag *tag = run_tag(run);
    bool own = strcmp(tag->base.hex, commit.hex) == 0;
    for (int i = 0; i < tag->experiment_count && !own; i++)
        own = strcmp(run_experiment(run, tag->experiments[i])->commit.hex, commit.hex) == 0;
    char *glob = xformat(REFS_PREFIX "%s/exp*", run->tag_name);
    Words names = own ? (Words){0} : repo_list_refs(run->repo, glob, &commit);
    for (size_t i = 0; i < names.count && !own; i++) {
        const char *leaf = strrchr(names.items[i], '/') + 1;
        own = strstr(leaf, REPLACED_BASE) || repo_descends_from(run->repo, commit, tag->base);
    }
    words_free(&names);
    free(glob);
    return own;
}

// Moving a ref that the user has checked out or committed to, or that another run has made, would change their work.
static int follow_best(Run *run, const char *name, Error *err)
{
    const Tag *tag = run_tag(run);
    CommitId target = tag->best >= 0 ? run_experiment(run, tag->best)->commit : tag->base, current = {0};
    bool exists = repo_resolve(&current, run->repo, name, err) == 0;
    if (strcmp(current.hex, target.hex) == 0)
        return 0;
    const char *obstacle = !exists                                 ? NULL
                           : !is_own_commit(run, current)          ? "has commits of yours or of another run"
                           : repo_has_checked_out(run->repo, name) ? "is checked out"
                                                                   : NULL;
    if (!obstacle)
        return repo_move_ref(run->repo, name, current, target, err);
    activity_say(&run->activity, "%s %s, so it stays where it is; the best is the commit %.12s", name, obstacle,
                 target.hex);
    return 0;
}

static int move_branch(Run *run, Error *err)
{
    char *branch = record_branch_name(run), *best = xformat(REFS_PREFIX "%s/best", run->tag_name);
    int status = follow_best(run, best, err) < 0 ? -1 : follow_best(run, branch, err);
    free(best);
    free(branch);
    return status;
}

static int write_experiment_file(const Run *run, int number, const char *file, const char *text, Error *err)
{
    char *path = experiment_path(run->journal.dir, number, file);
    int status = file_replace(path, text, strlen(text), 0644, err);
    free(path);
    return status;
}

// The ref expN moves only from a commit that this experiment had before, and that another ref of its own now holds.
static int set_experiment_ref(Run *run, const Experiment *experiment, Error *err)
{
    char *name = xformat(REFS_PREFIX "%s/exp%d", run->tag_name, experiment->number);
    CommitId current = {0};
    Words holders = {0};
    if (repo_resolve(&current, run->repo, name, err) == 0 && strcmp(current.hex, experiment->commit.hex) != 0) {
        char *glob = xformat("%s-[or]*", name); // -on-expM or REPLACED_BASE
        holders = repo_list_refs(run->repo, glob, &current);
        free(glob);
    }
    int status = holders.count ? repo_move_ref(run->repo, name, current, experiment->commit, err)
                               : repo_set_ref(run->repo, name, experiment->commit, err);
    words_free(&holders);
    free(name);
    return status;
}

// Its ref, its folder and its diff.
static int publish_experiment(Run *run, const Experiment *experiment, Error *err)
{
    char *dir = experiment_path(run->journal.dir, experiment->number, NULL);
    Buffer diff = {0};
    bool failed = set_experiment_ref(run, experiment, err) < 0 || dir_make(dir, err) < 0 ||
                  repo_diff(&diff, run->repo, experiment->commit, err) < 0 ||
                  write_experiment_file(run, experiment->number, DIFF_FILE, buffer_text(&diff), err) < 0;
    buffer_free(&diff);
    free(dir);
    return failed ? -1 : 0;
}

static int commit_forms(CommitId *out, Run *run, CommitId parent, const SourceForms *forms, const char *text,
                        Error *err)
{
    Buffer values = {0};
    auto_values_describe(&values, forms);
    char *message = xformat("%s%s%s", text, values.size ? "\n" : "", buffer_text(&values));
    int status = repo_commit(out, run->repo, parent, &forms->written, message, err);
    free(message);
    buffer_free(&values);
    return status;
}

char *record_base_message(const Run *run)
{
    Buffer message = {0};
    buffer_printf(&message, "Base of %s\n\n", run->tag_name);
    protocol_describe(&message, &run->options.protocol);
    buffer_printf(&message, "\n%s\nDataset %.12s\n", run->options.hardware.chip, run->dataset_hash.hex);
    return buffer_take(&message);
}

int record_commit_base(CommitId *out, Run *run, Error *err)
{
    const RunOptions *options = &run->options;
    CommitId parent = {0}; // a new repository has no HEAD yet
    if (repo_resolve(&parent, run->repo, options->rev ? options->rev : "HEAD", err) < 0 && options->rev)
        return -1;
    SourceForms start = {0};
    if (options->rev && repo_read_forms(&start, run->repo, parent.hex, err) < 0)
        return -1;
    SourceForms base = {source_copy(options->source), run->base};
    if (options->rev)
        auto_values_restore(&base.written, &start);
    char *message = record_base_message(run);
    int status = commit_forms(out, run, parent, &base, message, err);
    free(message);
    source_free(&base.written);
    source_forms_free(&start);
    return status;
}

void record_list_changes(Experiment *experiment, const Settings *before, const Settings *after)
{
    experiment->changes = xcalloc(after->count, sizeof *experiment->changes);
    for (size_t i = 0; i < after->count; i++) {
        const Setting *now = &after->items[i], *was = settings_find(before, now->name);
        if (!was || strcmp(was->value, now->value) != 0)
            experiment->changes[experiment->change_count++] =
                (SettingChange){now->name, was ? was->value : "", now->value};
    }
}

static char *commit_message(const Experiment *experiment)
{
    Buffer text = {0}, message = {0};
    buffer_printf(&text, "exp%d: %s\n\n", experiment->number, experiment->description);
    if (*experiment->hypothesis)
        buffer_printf(&text, HYPOTHESIS_LINE "%s\n\n", experiment->hypothesis);
    for (int i = 0; i < experiment->change_count; i++) {
        const SettingChange *change = &experiment->changes[i];
        buffer_printf(&text, "%s: %s -> %s\n", change->name, *change->from ? change->from : "(new)", change->to);
    }
    buffer_printf(&text, PROPOSER_LINE "%s.\n", experiment->proposer);
    text_append_printable(&message, text.data, true);
    buffer_free(&text);
    return buffer_take(&message);
}

// The journal is locked from choosing the number to recording it, as other tags and manual runs take numbers too.
static int commit_and_append(Run *run, Experiment *experiment, const SourceForms *forms, Error *err)
{
    if (journal_lock(&run->journal, err) < 0)
        return -1;
    if (experiment->number < 0)
        experiment->number = numbering_next(&run->journal, run->tag_name);
    int status = 0;
    if (experiment->parent < 0) {
        experiment->commit = run_tag(run)->base;
    } else {
        char *message = commit_message(experiment);
        status = commit_forms(&experiment->commit, run, run_experiment(run, experiment->parent)->commit, forms, message,
                              err);
        free(message);
    }
    if (status == 0)
        status = journal_append(&run->journal, record_experiment(run->tag_name, experiment), err);
    journal_unlock(&run->journal);
    return status;
}

static int append_proposed(Run *run, Experiment *experiment, const Candidate *candidate, Error *err)
{
    SourceForms parent = {0}, forms = {source_copy(&candidate->source), source_copy(&candidate->source)};
    Settings before = {0}, after = {0};
    Buffer proposal = {0};
    int status = -1;
    if (repo_read_forms(&parent, run->repo, run_experiment(run, candidate->parent)->commit.hex, err) == 0 &&
        (!candidate->auto_rows ||
         source_set_whole(&forms.resolved, MICRO_BATCH_SETTING, candidate->auto_rows, err) == 0) &&
        source_settings(&before, &parent.resolved, err) == 0 && source_settings(&after, &forms.resolved, err) == 0) {
        auto_values_restore(&forms.written, &parent);
        candidate_append_proposal(&proposal, candidate);
        experiment->description = candidate->proposal.description;
        experiment->hypothesis = candidate->proposal.hypothesis;
        experiment->wish = candidate->proposal.wish;
        experiment->proposer = candidate->proposer;
        experiment->proposal = proposal.data;
        experiment->edits_code = !source_same_code(&parent.resolved, &candidate->source);
        record_list_changes(experiment, &before, &after);
        status = commit_and_append(run, experiment, &forms, err);
    }
    free(experiment->changes);
    buffer_free(&proposal);
    settings_free(&after);
    settings_free(&before);
    source_forms_free(&forms);
    source_forms_free(&parent);
    return status;
}

int record_candidate(Run *run, const Candidate *candidate, int number, Error *err)
{
    const Experiment *old = number >= 0 ? run_experiment(run, number) : NULL;
    if (old && old->commit.hex[0] && (candidate->parent >= 0 || strcmp(old->commit.hex, run_tag(run)->base.hex) != 0)) {
        char leaf[48];
        if (candidate->parent >= 0)
            snprintf(leaf, sizeof leaf, "exp%d-on-exp%d", number, old->parent);
        else
            snprintf(leaf, sizeof leaf, "exp%d" REPLACED_BASE, number);
        if (set_own_ref(run, leaf, old->commit, err) < 0)
            return -1;
    }
    Experiment made = {.number = number,
                       .parent = candidate->parent,
                       .description = "baseline",
                       .plan_hash = candidate->plan_hash,
                       .size = candidate->size};
    if ((candidate->parent < 0 ? commit_and_append(run, &made, NULL, err)
                               : append_proposed(run, &made, candidate, err)) < 0)
        return -1;
    const Experiment *experiment = run_experiment(run, made.number);
    if (number >= 0 && candidate->parent >= 0)
        activity_say(&run->activity, "exp%d won on an older base; trying it on exp%d", number, candidate->parent);
    else if (*experiment->proposer)
        activity_say(&run->activity, "exp%d: %s (%s)", made.number, experiment->description, experiment->proposer);
    else
        activity_say(&run->activity, "exp%d: baseline", made.number);
    return publish_experiment(run, experiment, err);
}

static int append_log(const Run *run, const Job *job, Error *err)
{
    char *path = experiment_path(run->journal.dir, job->ticket.experiment, LOG_FILE);
    Buffer text = {0};
    buffer_printf(&text, "=== %s, seed %" PRId64 ", commit %.12s ===\n", purpose_name(job->ticket.purpose),
                  job->ticket.seed, job->ticket.commit.hex);
    job_append_log(&text, job);
    if (!job->has_summary)
        buffer_printf(&text, "\n%s\n", job->cause.message);
    FILE *log = fopen(path, "ae");
    bool written = log && fputs(text.data, log) >= 0;
    int status = (log && fclose(log) != 0) || !written ? fail_errno(err, "cannot write %s", path) : 0;
    buffer_free(&text);
    free(path);
    return status;
}

static bool has_score(const Experiment *experiment)
{
    for (int i = 0; i < experiment->training_count; i++) {
        const TrainingRecord *training = &experiment->trainings[i];
        if (training->purpose == PURPOSE_SCORE && training->outcome == OUTCOME_OK &&
            strcmp(training->commit.hex, experiment->commit.hex) == 0)
            return true;
    }
    return false;
}

// The curve and the profile of an open experiment are those of its latest training on the protocol's seed, unless that
// failed and an earlier one did not.
static int keep_job_files(const Run *run, const Job *job, Outcome outcome, Error *err)
{
    int number = job->ticket.experiment;
    const Experiment *experiment = run_experiment(run, number);
    if (job->ticket.purpose == PURPOSE_SCORE && experiment->status == STATUS_OPEN &&
        (outcome == OUTCOME_OK || !has_score(experiment))) {
        char *saved = xformat("%s/%s", job->dir, JOB_MODEL_FILE);
        char *kept = best_model_candidate_path(run->journal.dir, number, job->ticket.id);
        rename(saved, kept); // a training that failed has saved none
        free(kept);
        free(saved);
        if (loss_curve_save(&job->curve, run->journal.dir, number, err) < 0 ||
            (job->profile && write_experiment_file(run, number, PROFILE_FILE, job->profile, err) < 0))
            return -1;
    }
    return append_log(run, job, err);
}

static void announce_training(Run *run, int number, const TrainingRecord *training)
{
    static const char *const roles[] = {"training", "confirmation", "noise check", "final check"};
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
    activity_say(&run->activity, "%s", line.data);
    buffer_free(&line);
}

static void warn_of_repeated_text(Run *run, const Job *job)
{
    if (run->warned_repeats || !job->has_summary || job->summary.epoch <= 1)
        return;
    run->warned_repeats = true;
    activity_say(&run->activity,
                 "warning: exp%d reached pass %d over its text, and repeated text flatters large models; "
                 "`autoresearch prepare` with --shards N or --from PATH makes a larger dataset",
                 job->ticket.experiment, job->summary.epoch);
}

int record_job(Run *run, const Job *job, const TrainingRecord *training, Error *err)
{
    warn_if_failed(run, keep_job_files(run, job, training->outcome, err), err);
    if (training->outcome == OUTCOME_OK && *training->cause)
        activity_say(&run->activity, "warning: %s", training->cause);
    warn_of_repeated_text(run, job);
    TrainingRecord recorded = *training;
    if (faults_struck(run, job, training))
        recorded.outcome = OUTCOME_CANCELLED;
    announce_training(run, job->ticket.experiment, &recorded);
    return journal_write(&run->journal, record_training(run->tag_name, job->ticket.experiment, &recorded), err);
}

// Only the best model is kept: those of the tag's other experiments go once it is in its place.
static int settle_models(Run *run, const int *numbers, int count, Error *err)
{
    if (best_model_settle(&run->journal, run_tag(run), err) < 0)
        return -1;
    for (int i = 0; i < count; i++) {
        if (numbers[i] >= 0 && run_experiment(run, numbers[i])->status != STATUS_OPEN)
            best_model_drop_candidates(run->journal.dir, run_experiment(run, numbers[i]));
    }
    return 0;
}

// The journal must be locked.
static void write_table(Run *run)
{
    bool was_aside = run->table.aside;
    Error err;
    warn_if_failed(run, results_table_write(&run->table, &run->journal, &err), &err);
    if (run->table.aside && !was_aside)
        activity_say(&run->activity, RESULTS_ASIDE_NOTICE, run->journal.dir);
}

int record_judgement(Run *run, int number, const Next *verdict, Error *err)
{
    Experiment judged = {.number = number,
                         .status = verdict->status,
                         .notes = verdict->notes,
                         .shown = verdict->shown,
                         .gain = verdict->gain,
                         .noise = verdict->noise};
    bool wins = verdict->status == STATUS_BASELINE || verdict->status == STATUS_KEEP;
    int former = run_tag(run)->best;
    if ((wins && best_model_withdraw(&run->journal, run_tag(run), err) < 0) || journal_lock(&run->journal, err) < 0)
        return -1;
    judged.trainings = run_experiment(run, number)->trainings;
    int status = journal_append(&run->journal, record_verdict(run->tag_name, &judged), err);
    if (status == 0)
        write_table(run);
    journal_unlock(&run->journal);
    if (status < 0)
        return -1;

    if (wins) {
        warn_if_failed(run, settle_models(run, (int[]){former, number}, 2, err), err);
        warn_if_failed(run, move_branch(run, err), err);
    } else {
        best_model_drop_candidates(run->journal.dir, run_experiment(run, number));
    }
    char score[32] = "";
    if (experiment_score(run_experiment(run, number)) > 0)
        snprintf(score, sizeof score, " %.6f", experiment_score(run_experiment(run, number)));
    activity_say(&run->activity, "exp%d: %s%s%s%s", number, experiment_status_name(verdict->status), score,
                 *verdict->notes ? ", " : "", verdict->notes);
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

int record_catch_up(Run *run, Error *err)
{
    for (int i = 0; i < run_tag(run)->experiment_count; i++) {
        int number = run_tag(run)->experiments[i];
        if (run_experiment(run, number)->lost)
            warn_if_failed(run, mend_experiment(run, number, err), err);
        const Experiment *experiment = run_experiment(run, number);
        if (experiment->status == STATUS_OPEN && publish_experiment(run, experiment, err) < 0)
            return -1;
    }
    if (settle_models(run, run_tag(run)->experiments, run_tag(run)->experiment_count, err) < 0)
        return -1;
    remove_drafts(run->journal.dir);
    if (move_branch(run, err) < 0 || journal_lock(&run->journal, err) < 0)
        return -1;
    write_table(run);
    journal_unlock(&run->journal);
    return 0;
}
