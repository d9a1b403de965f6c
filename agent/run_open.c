// Everything before the first training: the claim on the tag, the checks, and the base or the place to resume from.
#include "agent/run_state.h"

#include "agent/layout.h"
#include "agent/records.h"
#include "base/clock.h"
#include "base/confine.h"
#include "base/file.h"
#include "base/memory.h"
#include "train/plan.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int read_dataset(Run *run, Error *err)
{
    const RunOptions *options = &run->options;
    Dataset *dataset = NULL;
    if (dataset_open(&dataset, options->protocol.dataset, err) < 0)
        return -1;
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
    char *branch = record_branch_name(run);
    CommitId commit;
    Error absent;
    bool taken = repo_resolve(&commit, run->repo, branch, &absent) == 0;
    free(branch);
    if (taken)
        return fail(err,
                    "the branch autoresearch/%s exists, and %s/%s has no record of it; choose another --tag, with "
                    "--rev autoresearch/%s to start from that branch",
                    run->tag_name, run->journal.dir, JOURNAL_FILE, run->tag_name);
    return 0;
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
    if (strcmp(tag->dataset_hash.hex, run->dataset_hash.hex) != 0)
        return fail_changed(err, tag, "the dataset's hash", tag->dataset_hash.hex, run->dataset_hash.hex);
    if (strcmp(tag->chip, options->hardware.chip) != 0)
        return fail_changed(err, tag, "the hardware", tag->chip, options->hardware.chip);
    if (strcmp(tag->start, options->start) != 0)
        return fail_changed(err, tag, "the source options", tag->start, options->start);
    return 0;
}

static int append_start(Run *run, CommitId base, Error *err)
{
    const RunOptions *options = &run->options;
    Tag start = {
        .name = run->tag_name,
        .base = base,
        .protocol = options->protocol,
        .dataset_hash = run->dataset_hash,
        .chip = options->hardware.chip,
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
    if (check_same_protocol(run, err) < 0 || repo_read_source(&run->base, run->repo, run_tag(run)->base.hex, err) < 0 ||
        ideas_open(run, err) < 0 || append_start(run, run_tag(run)->base, err) < 0)
        return -1;
    const Tag *tag = run_tag(run);
    activity_say(&run->activity, "resuming the tag %s after %d experiment%s; the best is exp%d", tag->name, tag->judged,
                 tag->judged == 1 ? "" : "s", tag->best);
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
                strcmp(open->plan_hash.hex, baseline.plan_hash.hex) == 0 && check_same_protocol(run, &changed) == 0;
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
    *run = (Run){.options = *options, .claim = -1, .started_at = clock_wall(), .opened = clock_now()};
    Error unconfined;
    run->can_confine = confine_probe(&unconfined) == 0;
    if (repo_open(&run->repo, ".", err) < 0 || read_dataset(run, err) < 0 || jobs_open(run, err) < 0 ||
        claim_tag(run, err) < 0)
        return -1;
    if (run->journal.skipped_lines > run->journal.torn)
        activity_say(&run->activity, "warning: passed over %d broken lines of %s/%s",
                     run->journal.skipped_lines - run->journal.torn, run->journal.dir, JOURNAL_FILE);

    run->tag = journal_find_tag(&run->journal, run->tag_name);
    run->seconds_before = run->tag < 0 ? 0 : run_tag(run)->seconds;
    if (mend_start(run, err) < 0)
        return -1;
    bool resumes = run->tag >= 0 && run_tag(run)->baseline >= 0;
    if ((resumes ? resume(run, err) : begin(run, err)) < 0 || record_catch_up(run, err) < 0 || jobs_adopt(run, err) < 0)
        return -1;
    if (options->final_seeds > 0 && !run->has_heldout)
        activity_say(&run->activity, "the dataset has no held-out rows, so there will be no final check");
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
