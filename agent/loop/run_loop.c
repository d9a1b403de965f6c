// The scheduler. Each pass asks the journal what every open experiment needs, gives that to a free slot, and fills the
// slots that are left with new experiments. One slot is the plain loop.
#include "agent/loop/run_state.h"

#include "agent/judge/final_check.h"
#include "base/clock.h"
#include "base/file.h"
#include "records/best_model.h"
#include "records/layout.h"
#include "records/records.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const double TICK_SECONDS = 0.02, PASS_SECONDS = 0.25, HEARTBEAT_SECONDS = 4;
static const double IDLE_SECONDS = 1.5; // a slot that waits this long for a proposal measures the noise meanwhile

static const char ENDING_HOURS[] = "reached --max-hours";

// How long a training takes.
static double training_seconds(const Run *run)
{
    const Tag *tag = run_tag(run);
    return tag->best < 0 ? 0 : experiment_result(run_experiment(run, tag->best))->total_seconds;
}

static double seconds_left(const Run *run)
{
    return run->options.max_hours > 0 ? 3600 * run->options.max_hours - run_seconds(run) : INFINITY;
}

// What a new experiment must leave time for: itself, a confirmation, and the final check, but never half the night.
static double reserve_seconds(const Run *run)
{
    double final_rounds = run->has_heldout ? ceil(2.0 * run->options.final_seeds / jobs_usable_slots(run)) : 0;
    double each = training_seconds(run);
    return fmax(each, fmin((3 + final_rounds) * each, 1800 * run->options.max_hours));
}

static void check_stop_file(Run *run)
{
    char *path = tag_path(run->journal.dir, run->tag_name, STOP_FILE);
    Buffer request = {0};
    Error absent;
    if (file_read(&request, path, 4096, &absent) == 0) {
        run->stop_now = strcmp(buffer_text(&request), STOP_NOW) == 0;
        if (!run->stop_requested && !run->stop_now)
            activity_say(&run->activity, "asked to stop; finishing what has begun");
        run->stop_requested = true;
        run->ending = "asked to stop";
    }
    buffer_free(&request);
    free(path);
}

static void check_limits(Run *run)
{
    const Tag *tag = run_tag(run);
    const RunOptions *options = &run->options;
    check_stop_file(run);
    if (run->ending || tag->baseline < 0)
        return;
    if (options->max > 0 && tag->experiment_count >= options->max)
        run->ending = "reached --max";
    else if (seconds_left(run) < reserve_seconds(run))
        run->ending = ENDING_HOURS;
    else if (options->max_dollars > 0 && tag->spend.dollars >= options->max_dollars && !ideas_ready(run))
        run->ending = "reached --max-dollars";
}

// Puts a candidate on the best source, unless it is there already, and checks that its plan is still new.
static int bring_up_to_date(Candidate *candidate, Run *run, int except, Error *err)
{
    int best = run_tag(run)->best;
    Vetter vetter = record_vetter(run, except);
    Source base = {0};
    int status = -1;
    if (candidate->parent == best)
        status = vetter_check_new(&vetter, candidate->plan_hash, err);
    else if (repo_read_source(&base, run->repo, run_experiment(run, best)->commit.hex, err) == 0)
        status = candidate_apply(candidate, &vetter, best, &base, err);
    source_free(&base);
    vetter_free(&vetter);
    return status;
}

static int move_or_discard(Run *run, int number, Next *next, Error *err)
{
    const Experiment *experiment = run_experiment(run, number);
    Candidate candidate;
    Error why;
    int status = 0;
    if (candidate_parse(&candidate, experiment->proposal, experiment->proposer, &why) == 0 &&
        bring_up_to_date(&candidate, run, number, &why) == 0) {
        status = record_candidate(run, &candidate, number, err);
    } else if ((status = faults_check_machine(run, err)) == 0) {
        size_t used = strlen(next->notes);
        snprintf(next->notes + used, sizeof next->notes - used, ": %s", why.message);
        status = record_judgement(run, number, next, err);
    }
    candidate_free(&candidate);
    return status;
}

static int start_for_judge(Run *run, const Next *next, Error *err)
{
    int slot = jobs_free_slot(run, next->after_failure);
    if (slot < 0 || run->recovering || jobs_count(run, next->experiment, next->purpose) > 0)
        return 0;
    if (seconds_left(run) < training_seconds(run) && run_tag(run)->baseline >= 0) {
        run->ending = ENDING_HOURS; // the experiment stays open, for a run with more time
        return 0;
    }
    return jobs_start(run, slot, next->experiment, next->purpose, 0, err);
}

// Returns 1 if the journal changed, so that other experiments need another look.
static int advance_experiment(Run *run, int number, Error *err)
{
    if (jobs_count(run, number, PURPOSE_SCORE) + jobs_count(run, number, PURPOSE_CONFIRM) > 0)
        return 0;
    ReviewRules rules = {.judge = run->options.judge, .several_slots = run->options.slots > 1};
    Next next = review_experiment(&run->journal, run_experiment(run, number), rules);
    if (next.kind == NEXT_TRAIN)
        return start_for_judge(run, &next, err);
    if ((next.kind == NEXT_MOVE ? move_or_discard(run, number, &next, err)
                                : record_judgement(run, number, &next, err)) < 0)
        return -1;
    if (run_tag(run)->baseline < 0)
        return fail(
            err, "the baseline failed each time, so there is nothing to compare with: %s (see %s/experiments/exp%d/%s)",
            next.notes, run->journal.dir, number, LOG_FILE);
    return 1;
}

static int advance_open_experiments(Run *run, Error *err)
{
    for (int i = 0; i < run_tag(run)->experiment_count; i++) {
        int number = run_tag(run)->experiments[i];
        if (run_experiment(run, number)->status != STATUS_OPEN)
            continue;
        int changed = advance_experiment(run, number, err);
        if (changed < 0)
            return -1;
        i = changed ? -1 : i;
    }
    return 0;
}

static int start_ready_candidate(Run *run, Error *err)
{
    Candidate *candidate = ideas_ready(run);
    int slot = jobs_free_slot(run, false), status = 0;
    if (!candidate || slot < 0)
        return 0;
    Error why;
    int recorded = run_tag(run)->experiment_count;
    if (bring_up_to_date(candidate, run, -1, &why) < 0) {
        candidate->parent = -1; // so that it is applied and checked afresh
        if (faults_check_machine(run, err) < 0)
            return -1;
        activity_say(&run->activity, "dropped \"%s\", which no longer applies: %s", candidate->proposal.description,
                     why.message);
        status = journal_write(&run->journal, record_proposal(run->tag_name, (Spend){0}, 1, "", ""), err);
    } else {
        status = record_candidate(run, candidate, -1, err);
        const Tag *tag = run_tag(run);
        if (status == 0)
            status = jobs_start(run, slot, tag->experiments[tag->experiment_count - 1], PURPOSE_SCORE, 0, err);
    }
    if (status == 0 || run_tag(run)->experiment_count > recorded)
        candidate_free(candidate);
    return status;
}

// An LLM is slow, so it is asked ahead. The tuner is quick, and does better for knowing the latest result.
static int ask_for_candidate(Run *run, Error *err)
{
    bool ahead = strcmp(ideas_model(run), "none") != 0 || run->options.slots > 1;
    bool wanted = !ideas_busy(run) && !ideas_ready(run) && (ahead || jobs_free_slot(run, false) >= 0);
    return wanted ? ideas_ask(run, err) : 0;
}

// The judge will want these seeds at the first close call, and a slot with nothing else to do gives them free.
static int measure_noise_while_idle(Run *run, Error *err)
{
    const Tag *tag = run_tag(run);
    bool idle =
        tag->best < 0 ? run->options.max != 1 && jobs_running(run) > 0 : ideas_waited_seconds(run) > IDLE_SECONDS;
    if (!idle || run->options.judge != JUDGE_NOISE || run_takes_turns(run))
        return 0;
    int number = tag->best >= 0 ? tag->best : tag->experiments[tag->experiment_count - 1];
    int wanted = review_seeds_wanted(&run->journal, run_experiment(run, number)), slot;
    while (jobs_count(run, number, PURPOSE_NOISE) < wanted && (slot = jobs_free_slot(run, true)) >= 0) {
        if (jobs_start(run, slot, number, PURPOSE_NOISE, 0, err) < 0)
            return -1;
    }
    return 0;
}

static int advance_search(Run *run, Error *err)
{
    int waiting = jobs_measure_best(run, err);
    if (waiting)
        return waiting < 0 ? -1 : 0;
    if (run_tag(run)->baseline >= 0 && start_ready_candidate(run, err) < 0)
        return -1;
    check_limits(run);
    if (run->ending)
        return 0;
    if (run_tag(run)->baseline >= 0 && ask_for_candidate(run, err) < 0)
        return -1;
    return measure_noise_while_idle(run, err);
}

static int advance_final(Run *run, Error *err)
{
    if (run->final_seeds == 0) {
        double fitting = floor(seconds_left(run) / fmax(training_seconds(run), 1e-3)) * jobs_usable_slots(run) / 2;
        if (fitting < 2) {
            if (jobs_running(run) == 0)
                activity_say(&run->activity, "--max-hours leaves no time for the final check");
            return 0;
        }
        run->final_seeds = (int)fmin(run->options.final_seeds, fitting);
        activity_say(&run->activity, "final check: exp%d against exp%d, on %d fresh seeds and held-out rows",
                     run_tag(run)->best, run_tag(run)->baseline, run->final_seeds);
    }
    return final_advance(run, err);
}

// Returns 1 once nothing is left to do.
static int advance(Run *run, Error *err)
{
    check_limits(run);
    if (!run->ending && jobs_check_slots(run, err) < 0)
        return -1;
    if (advance_open_experiments(run, err) < 0)
        return -1;
    check_limits(run);
    if (!run->ending && advance_search(run, err) < 0)
        return -1;
    if (!run->ending)
        return 0;
    if (ideas_collect(run, true, err) < 0)
        return -1;
    bool all_judged = run_tag(run)->judged == run_tag(run)->experiment_count;
    if (all_judged && !run->stop_requested && final_is_due(run) && advance_final(run, err) < 0)
        return -1;
    return jobs_running(run) == 0;
}

// Returns false once there is no use in waiting longer.
static bool wait_out(void *context, const Error *fault)
{
    Run *run = context;
    if (patience_note(&run->patience, clock_now()))
        activity_say(&run->activity, "%s; waiting up to %d minutes for that to pass", fault->message, PATIENCE_MINUTES);
    if (!run->end_status)
        check_stop_file(run);
    if (*run->options.interrupt || run->stop_now || patience_is_spent(&run->patience) || seconds_left(run) < 0)
        return false;
    clock_sleep(PASS_SECONDS);
    return true;
}

// A proposer that finds nothing may have had every idea refused by a machine that compiles none.
static int collect_proposal(Run *run, Error *err)
{
    bool was_ending = run->ending != NULL;
    int proposed = ideas_collect(run, false, err);
    if (proposed > 0 && !was_ending && run->ending && faults_check_machine(run, err) < 0) {
        run->ending = NULL;
        return -1;
    }
    return proposed;
}

// Nothing starts until the machine is fit for it. Verdicts go on, as each frees the room of a model.
static int check_fitness(Run *run, Error *err)
{
    int status = run->recovering ? faults_check_machine(run, err) : faults_check_room(run, err);
    if (status == 0 && run->recovering)
        status = record_catch_up(run, err);
    run->recovering = status < 0;
    Error same;
    if (run->recovering && !run->cannot_compile)
        advance_open_experiments(run, &same);
    return status;
}

// Returns 1 once the run is over.
static int tick(Run *run, double *last_pass, Error *err)
{
    int ended = jobs_collect(run, err), proposed = ended < 0 ? -1 : collect_proposal(run, err);
    if (proposed < 0)
        return -1;
    if (*run->options.interrupt || run->stop_now)
        return ideas_collect(run, true, err) < 0 ? -1 : 1;
    int started = run->next_job;
    if (ended || proposed || clock_now() - *last_pass > PASS_SECONDS) {
        int over = check_fitness(run, err) < 0 ? -1 : advance(run, err);
        if (over)
            return over;
        *last_pass = clock_now();
        status_show_progress(run);
    }
    if (ended || run->next_job > started)
        status_write(run);
    return 0;
}

static int schedule(Run *run, Error *err)
{
    double last_pass = -INFINITY;
    for (int over; (over = tick(run, &last_pass, err)) <= 0; clock_sleep(TICK_SECONDS)) {
        if (over < 0 && !(faults_may_pass(run, err) && wait_out(run, err)))
            return -1;
        run->recovering |= over < 0;
        if (clock_now() - run->status_written > HEARTBEAT_SECONDS)
            status_write(run);
    }
    return 0;
}

static bool branch_is_at_best(Run *run)
{
    char *branch = record_branch_name(run);
    CommitId commit = {0};
    Error absent;
    repo_resolve(&commit, run->repo, branch, &absent);
    free(branch);
    return strcmp(commit.hex, run_experiment(run, run_tag(run)->best)->commit.hex) == 0;
}

static void say_results(Run *run)
{
    const Tag *tag = run_tag(run);
    Activity *activity = &run->activity;
    activity_say(activity, "%s: %d experiment%s, %d kept, %d discarded, %d crashed", run->ending, tag->judged,
                 tag->judged == 1 ? "" : "s", tag->kept, tag->discarded, tag->crashes);
    if (tag->spend.requests > 0)
        activity_say(activity, "LLM: %lld request%s, %lld tokens in, %lld out, $%.2f", (long long)tag->spend.requests,
                     tag->spend.requests == 1 ? "" : "s", (long long)tag->spend.input_tokens,
                     (long long)tag->spend.output_tokens, tag->spend.dollars);
    if (tag->best < 0)
        return;
    bool on_branch = branch_is_at_best(run);
    Headline scores = headline_of(&run->journal, tag);
    char baseline[48] = "";
    if (scores.baseline > 0)
        snprintf(baseline, sizeof baseline, " (baseline %.6f)", scores.baseline);
    activity_say(activity, "best: exp%d, val_bpb %.6f%s, %s%s", tag->best, scores.best, baseline,
                 on_branch ? "on the branch autoresearch/" : "at the commit ",
                 on_branch ? tag->name : run_experiment(run, tag->best)->commit.hex);
    Error missing;
    if (best_model_check(&run->journal, tag, &missing) < 0)
        activity_say(activity, "warning: %s", missing.message);
    Buffer final = {0};
    final_describe(&final, &tag->final);
    if (tag->final.seeds > 0 && tag->final.winner == tag->best)
        activity_say(activity, "%s", final.data);
    else if (final_is_due(run) && run->final_seeds == 0)
        activity_say(activity, "the gain is unchecked; the same command with --max %d%s runs only the final check",
                     tag->experiment_count, run->ending == ENDING_HOURS ? " and more --max-hours" : "");
    buffer_free(&final);
}

static void end_as_failed(Run *run, const Error *cause)
{
    run->failure = *cause;
    run->ending = run->failure.message;
    run->end_status = "failed";
    activity_log(&run->activity, run->ending);
}

// The user may have left the branch since it last had to stay behind.
static int close_records(Run *run, Error *err)
{
    while (record_catch_up(run, err) < 0) {
        if (!faults_may_pass(run, err) || !wait_out(run, err))
            return -1;
    }
    return 0;
}

int run_experiments(Run *run, Error *err)
{
    run->journal.retry = wait_out;
    run->journal.retry_context = run;
    int status = schedule(run, err);
    jobs_close(run);
    run->end_status = run->stop_requested ? "stopped" : "finished";
    if (*run->options.interrupt)
        run->ending = run->end_status = "interrupted";
    Error late;
    if (close_records(run, status < 0 ? &late : err) < 0)
        status = -1;
    if (status < 0)
        end_as_failed(run, err);
    cJSON *end = record_end(run->tag_name, run->ending, run->end_status);
    if (journal_write(&run->journal, end, status < 0 ? &late : err) < 0 && status == 0) {
        end_as_failed(run, err);
        status = -1;
    }
    if (status == 0)
        say_results(run);
    status_write(run);
    return status;
}
