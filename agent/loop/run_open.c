// Everything before the first training: the claim on the tag, the checks, and the base or the place to resume from.
#include "agent/loop/run_state.h"

#include "base/clock.h"
#include "base/confine.h"
#include "base/file.h"
#include "base/memory.h"
#include "plan/plan.h"
#include "records/layout.h"
#include "records/records.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

extern const char trainer_source_hash[];

static bool resumes(const Run *run)
{
    return run->tag >= 0 && run_tag(run)->baseline >= 0;
}

// A tag keeps the data that it began with.
static int read_dataset(Run *run, Error *err)
{
    const RunOptions *options = &run->options;
    Dataset *dataset = NULL;
    const char *version = resumes(run) && *run_tag(run)->dataset_hash.hex ? run_tag(run)->dataset_hash.hex : NULL;
    if (dataset_open_version(&dataset, options->protocol.dataset, version, err) < 0)
        return version ? fail_within(err,
                                     "the tag %s cannot go on with the data that it began with (a new --tag with --rev "
                                     "autoresearch/%s starts from its best)",
                                     run->tag_name, run->tag_name)
                       : -1;
    const DatasetInfo *info = dataset_info(dataset);
    run->dataset_hash = info->hash;
    run->has_heldout = info->documents[SPLIT_HELDOUT] > 0;
    run->compile = (CompileOptions){options->protocol.seq, info->vocab, options->sandbox, &options->hardware};
    dataset_close(dataset);
    return 0;
}

static int claim_tag(Run *run, Error *err)
{
    char *dir = NULL;
    if (results_dir_of(&dir, run->options.protocol.dataset, err) < 0)
        return -1;
    run->tag_name = xstrdup(run->options.tag ? run->options.tag : strrchr(dir, '/') + 1);
    // A request to stop that predates the claim was meant for an earlier run.
    char *stop = tag_path(dir, run->tag_name, STOP_FILE);
    bool claimed = tag_check_name(run->tag_name, err) == 0 && (run->claim = tag_claim(dir, run->tag_name, err)) >= 0;
    int status = claimed && path_remove(stop, err) == 0 ? journal_open(&run->journal, dir, err) : -1;
    activity_open(&run->activity, run->options.out, tag_path(dir, run->tag_name, ACTIVITY_FILE));
    free(stop);
    free(dir);
    return status;
}

static int check_branch_is_free(Run *run, Error *err)
{
    char *branch = record_branch_name(run), *best = xformat(REFS_PREFIX "%s/best", run->tag_name);
    CommitId commit;
    Error absent;
    int status = 0;
    bool has_branch = repo_resolve(&commit, run->repo, branch, &absent) == 0;
    if (has_branch || repo_resolve(&commit, run->repo, best, &absent) == 0) {
        const char *name = has_branch ? branch + strlen("refs/heads/") : best;
        status = fail(err,
                      "the %s %s exists, and %s/%s has no record of it, so it may be another dataset's or work tree's; "
                      "choose another --tag, with --rev %s to start from there",
                      has_branch ? "branch" : "ref", name, run->journal.dir, JOURNAL_FILE, name);
    }
    free(best);
    free(branch);
    return status;
}

static int fail_changed(Error *err, const Tag *tag, const char *what, const char *was, const char *is)
{
    return fail(err,
                "the tag %s was started with %s '%s', and this run has '%s', so their scores would not compare. "
                "Choose a new --tag (--rev autoresearch/%s starts it from this one's best), or resume with: %s",
                tag->name, what, was, is, tag->name, tag->command);
}

static int check_same_protocol(const Run *run, Error *err)
{
    const Tag *tag = run_tag(run);
    const RunOptions *options = &run->options;
    if (!protocol_comparable(&tag->protocol, &options->protocol) || tag->protocol.seed != options->protocol.seed) {
        Buffer was = {0}, is = {0};
        protocol_describe(&was, &tag->protocol);
        protocol_describe(&is, &options->protocol);
        fail_changed(err, tag, "the protocol", was.data, is.data);
        buffer_free(&was);
        buffer_free(&is);
        return -1;
    }
    if (strcmp(tag->start, options->start) != 0)
        return fail_changed(err, tag, "the source options", tag->start, options->start);
    return 0;
}

static bool has_same_card_and_build(const Run *run)
{
    const Tag *tag = run_tag(run);
    return strcmp(tag->chip, run->options.hardware.chip) == 0 && strcmp(tag->build, trainer_source_hash) == 0;
}

static int append_start(Run *run, CommitId base, Error *err)
{
    const RunOptions *options = &run->options;
    int fresh_from = run->tag < 0 ? 0 : has_same_card_and_build(run) ? run_tag(run)->fresh_from : run_tag(run)->jobs;
    Tag start = {
        .name = run->tag_name,
        .base = base,
        .protocol = options->protocol,
        .dataset_hash = run->dataset_hash,
        .chip = options->hardware.chip,
        .build = trainer_source_hash,
        .fresh_from = fresh_from,
        .start = options->start,
        .model = ideas_model(run),
        .judge = options->judge == JUDGE_STRICT ? "strict" : "noise",
        .command = options->command,
        .max = options->max,
    };
    if (journal_write(&run->journal, record_start(&start), err) < 0)
        return -1;
    run->tag = journal_find_tag(&run->journal, run->tag_name);
    return 0;
}

static int resume(Run *run, Error *err)
{
    bool changed = !has_same_card_and_build(run);
    if (check_same_protocol(run, err) < 0 || repo_read_source(&run->base, run->repo, run_tag(run)->base.hex, err) < 0 ||
        ideas_open(run, err) < 0 || append_start(run, run_tag(run)->base, err) < 0)
        return -1;
    const Tag *tag = run_tag(run);
    activity_say(&run->activity, "resuming the tag %s after %d experiment%s; the best is exp%d", tag->name, tag->judged,
                 tag->judged == 1 ? "" : "s", tag->best);
    if (changed)
        activity_say(&run->activity, "the card or the build has changed, so earlier scores no longer compare");
    ideas_resume(run);
    return 0;
}

// The tag's baseline if it has been started and not judged, or NULL.
static const Experiment *open_baseline(const Run *run)
{
    const Tag *tag = run->tag < 0 ? NULL : run_tag(run);
    const Experiment *last =
        tag && tag->experiment_count ? run_experiment(run, tag->experiments[tag->experiment_count - 1]) : NULL;
    return last && last->status == STATUS_OPEN ? last : NULL;
}

// Until a baseline has a score, the user may mend the source or the options and use the same tag.
static int begin(Run *run, Error *err)
{
    Plan *plan = NULL;
    run->base = source_copy(run->options.source);
    if ((run->tag < 0 && check_branch_is_free(run, err) < 0) ||
        source_resolve(&plan, &run->base, &run->compile, err) < 0)
        return -1;
    Candidate baseline = {.parent = -1};
    candidate_describe(&baseline, plan);
    plan_free(plan);

    const Experiment *open = open_baseline(run);
    int number = open ? open->number : -1;
    Error changed;
    bool same = open && strcmp(open->commit.hex, run_tag(run)->base.hex) == 0 &&
                strcmp(open->plan_hash.hex, baseline.plan_hash.hex) == 0 && check_same_protocol(run, &changed) == 0 &&
                strcmp(run_tag(run)->dataset_hash.hex, run->dataset_hash.hex) == 0 && has_same_card_and_build(run);
    CommitId base = same ? open->commit : (CommitId){0};
    if (ideas_open(run, err) < 0 || (!same && record_commit_base(&base, run, err) < 0) ||
        append_start(run, base, err) < 0)
        return -1;

    Buffer protocol = {0};
    protocol_describe(&protocol, &run->options.protocol);
    activity_say(&run->activity, "tag %s: %s, on %s", run->tag_name, protocol.data, run->options.hardware.chip);
    buffer_free(&protocol);
    return record_candidate(run, &baseline, number, err);
}

int run_open(Run **out, const RunOptions *options, Error *err)
{
    Run *run = *out = xcalloc(1, sizeof *run);
    *run = (Run){.options = *options, .claim = -1, .pace_job = -1, .started_at = clock_wall(), .opened = clock_now()};
    Error unconfined;
    run->can_confine = confine_probe(&unconfined) == 0;
    if (repo_open(&run->repo, ".", err) < 0 || jobs_open(run, err) < 0 || claim_tag(run, err) < 0)
        return -1;
    if (run->journal.skipped_lines > run->journal.torn)
        activity_say(&run->activity, "warning: passed over %d broken lines of %s/%s",
                     run->journal.skipped_lines - run->journal.torn, run->journal.dir, JOURNAL_FILE);

    run->tag = journal_find_tag(&run->journal, run->tag_name);
    run->seconds_before = run->tag < 0 ? 0 : run_tag(run)->seconds;
    run->first_experiment = run->journal.experiment_count;
    if (read_dataset(run, err) < 0 || mend_start(run, err) < 0 ||
        (resumes(run) ? resume(run, err) : begin(run, err)) < 0 || record_catch_up(run, err) < 0 ||
        jobs_adopt(run, err) < 0)
        return -1;
    if (options->final_seeds > 0 && !run->has_heldout)
        activity_say(&run->activity, "the dataset has no held-out rows, so there will be no final check");
    if (!run->can_confine && options->sandbox != SANDBOX_OFF && strcmp(ideas_model(run), "none") != 0)
        activity_say(&run->activity,
                     "warning: the LLM may change only the values of settings, not code, as code cannot be confined on "
                     "this machine: %s. --no-sandbox lets its code run unconfined",
                     unconfined.message);
    status_write(run);
    return 0;
}

const char *run_tag_name(const Run *run)
{
    return run->tag_name;
}

const char *run_results_dir(const Run *run)
{
    return run->journal.dir;
}

void run_close(Run *run)
{
    if (!run)
        return;
    jobs_close(run);
    ideas_close(run);
    activity_close(&run->activity);
    journal_close(&run->journal);
    repo_close(run->repo);
    source_free(&run->base);
    if (run->claim >= 0)
        close(run->claim);
    free(run->slots);
    free(run->tag_name);
    free(run);
}
