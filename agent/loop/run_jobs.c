// Slots, and the trainings in them.
#include "agent/loop/run_state.h"

#include "base/file.h"
#include "base/memory.h"
#include "records/curve_file.h"
#include "records/layout.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { FAILURES_BEFORE_CHECK = 3, MOST_BEST_TRIES = 3 };

static bool uses_cards(const Run *run)
{
    return strcmp(run->options.protocol.backend, "cuda") == 0;
}

static int assign_cards(Run *run, Error *err)
{
    const RunOptions *options = &run->options;
    if (options->slots > options->hardware.device_count)
        return fail(err, "--parallel %d needs a card for each experiment, and %d can be seen", options->slots,
                    options->hardware.device_count);
    for (int i = 0; i < options->slots; i++) {
        Hardware card;
        if (hardware_detect(&card, "cuda", i, err) < 0)
            return -1;
        if (strcmp(card.chip, options->hardware.chip) != 0)
            return fail(err,
                        "card %d is a %s and the first is a %s, so their scores would not compare; choose like "
                        "cards with CUDA_VISIBLE_DEVICES",
                        i, card.chip, options->hardware.chip);
        snprintf(run->slots[i].card, sizeof run->slots[i].card, "%s", card.uuid);
    }
    return 0;
}

int jobs_open(Run *run, Error *err)
{
    const RunOptions *options = &run->options;
    run->slots = xcalloc((size_t)options->slots, sizeof *run->slots);
    bool several_cards = options->slots > 1 && options->launch.executor == EXECUTOR_LOCAL && uses_cards(run);
    return several_cards ? assign_cards(run, err) : 0;
}

// Whether a job that an earlier run left is for an experiment as it stands now, and has not been recorded.
static bool is_awaited(const Run *run, const Ticket *ticket)
{
    if (ticket->experiment < 0 || ticket->experiment >= run->journal.experiment_count)
        return false;
    const Experiment *experiment = run_experiment(run, ticket->experiment);
    for (int i = 0; i < experiment->training_count; i++) {
        if (experiment->trainings[i].job == ticket->id)
            return false;
    }
    return experiment->tag == run->tag && strcmp(experiment->commit.hex, ticket->commit.hex) == 0;
}

static void void_score(Job *job, Outcome outcome, const char *cause)
{
    job->has_summary = false;
    job_abort(job, outcome, cause);
}

// A score counts only if it is of the plan that was vetted, on the tag's data and kind of card.
static int check_score(const Run *run, Job *job, Error *err)
{
    const Tag *tag = run_tag(run);
    const TrainSummary *summary = &job->summary;
    const Experiment *experiment = run_experiment(run, job->ticket.experiment);
    if (strcmp(summary->dataset_hash.hex, tag->dataset_hash.hex) != 0)
        return fail(err, "a trainer read version %.12s of the dataset %s, and the tag's scores are of version %.12s",
                    summary->dataset_hash.hex, tag->protocol.dataset, tag->dataset_hash.hex);
    // Another build may spell the same plan differently.
    const TrainingRecord *judged = experiment_result(experiment);
    bool same_build = judged ? strcmp(judged->build, summary->build) == 0
                             : tag->fresh_from == 0 || experiment->number >= run->first_experiment;
    if (uses_cards(run) && strcmp(summary->chip, tag->chip) != 0) {
        char cause[512];
        snprintf(cause, sizeof cause, "it ran on a %s, and the tag's scores are from a %s", summary->chip, tag->chip);
        void_score(job, OUTCOME_CANCELLED, cause);
    } else if (same_build && strcmp(summary->plan_hash.hex, experiment->plan_hash.hex) != 0) {
        void_score(job, OUTCOME_FAILED,
                   "the source gave another plan than when it was checked; it must give the same each time");
    }
    return 0;
}

static void announce_change(Run *run, const Experiment *experiment, const TrainingRecord *training)
{
    Present present = present_of(&run->journal, run_tag(run));
    if (!present.latest || training->job < present.latest->job || present_includes(present, training))
        return;
    Buffer what = {0};
    conditions_describe_difference(&what, conditions_of(&run->journal, experiment, present.latest),
                                   conditions_of(&run->journal, experiment, training));
    activity_say(&run->activity, "%s changed, so earlier scores no longer compare", buffer_text(&what));
    buffer_free(&what);
}

// Early stopping does without a curve that could not be saved.
static void keep_rerun_curve(const Run *run, const Job *job)
{
    const Experiment *experiment = run_experiment(run, job->ticket.experiment);
    const TrainingRecord *result = present_result(present_of(&run->journal, run_tag(run)), experiment);
    Error ignored;
    if (experiment->status != STATUS_OPEN && result && result->job == job->ticket.id)
        result_curve_save(run->journal.dir, experiment->number, result->job, &job->curve.brief, &ignored);
}

static int record_result(Run *run, Job *job, TrainingRecord *training, Error *err)
{
    const Tag *tag = run_tag(run);
    if (job->has_summary && job->summary.status == TRAIN_OK && check_score(run, job, err) < 0)
        return -1;
    *training = job_result(job);
    if (training->outcome == OUTCOME_OK || training->outcome == OUTCOME_HOPELESS)
        training->slow = review_is_slow(&run->journal, run_experiment(run, job->ticket.experiment), training);
    if (!*training->chip)
        training->chip = tag->chip;
    announce_change(run, run_experiment(run, job->ticket.experiment), training);
    if (record_job(run, job, training, err) < 0)
        return -1;
    keep_rerun_curve(run, job);
    return 0;
}

static int adopt(Run *run, const char *dir, Error *err)
{
    Job *job = job_adopt(dir, &run->options.launch);
    int status = 0, slot = jobs_free_slot(run, false);
    if (job && is_awaited(run, &job->ticket)) {
        run->next_job = job->ticket.id >= run->next_job ? job->ticket.id + 1 : run->next_job;
        TrainingRecord training;
        if (job->state == JOB_ENDED) {
            status = record_result(run, job, &training, err);
        } else if (slot >= 0) {
            activity_say(&run->activity, "exp%d: its job is still in the queue", job->ticket.experiment);
            job->ticket.slot = slot;
            run->slots[slot].job = job;
            return 0;
        }
    }
    job_discard(job);
    return status;
}

int jobs_adopt(Run *run, Error *err)
{
    run->first_job = run->next_job = run_tag(run)->jobs;
    char *parent = tag_path(run->journal.dir, run->tag_name, JOBS_DIR);
    struct dirent **entries = NULL;
    int count = scandir(parent, &entries, NULL, versionsort), status = 0;
    for (int i = 0; i < count; i++) {
        char *dir = xformat("%s/%s", parent, entries[i]->d_name);
        if (status == 0 && entries[i]->d_name[0] != '.')
            status = adopt(run, dir, err);
        free(dir);
        free(entries[i]);
    }
    free(entries);
    free(parent);
    return status;
}

int jobs_free_slot(const Run *run, bool after_failure)
{
    int chosen = -1;
    bool any_sound = false;
    for (int i = 0; i < run->options.slots; i++) {
        const Slot *slot = &run->slots[i];
        any_sound |= slot->failures == 0;
        if (!slot->job && !slot->set_aside && (chosen < 0 || slot->failures < run->slots[chosen].failures))
            chosen = i;
    }
    return chosen >= 0 && after_failure && any_sound && run->slots[chosen].failures > 0 ? -1 : chosen;
}

int jobs_usable_slots(const Run *run)
{
    int count = 0;
    for (int i = 0; i < run->options.slots; i++)
        count += !run->slots[i].set_aside;
    return count;
}

int jobs_running(const Run *run)
{
    int count = 0;
    for (int i = 0; i < run->options.slots; i++)
        count += run->slots[i].job != NULL;
    return count;
}

int jobs_count(const Run *run, int experiment, Purpose purpose)
{
    int count = 0;
    for (int i = 0; i < run->options.slots; i++) {
        const Job *job = run->slots[i].job;
        count += job && job->ticket.experiment == experiment && job->ticket.purpose == purpose;
    }
    return count;
}

// Generous, as a new shape has kernels to tune and a larger model is slower to score. It only has to catch a hang.
static double timeout_seconds(const Run *run)
{
    const Tag *tag = run_tag(run);
    double budget = tag->protocol.budget_seconds;
    if (run->options.timeout_seconds > 0)
        return run->options.timeout_seconds;
    const TrainingRecord *best =
        tag->best < 0 ? NULL : present_result(present_of(&run->journal, tag), run_experiment(run, tag->best));
    if (!best || best->total_seconds == 0)
        return budget > 0 ? 2 * budget + 600 : 0;
    return 30 +
           (budget > 0 ? 1.5 * budget + 10 * (best->total_seconds - best->training_seconds) : 30 * best->total_seconds);
}

// Where the kernel cannot confine, only the user's own code may be compiled without it.
static bool may_go_unconfined(Run *run, CommitId commit)
{
    if (run->options.sandbox == SANDBOX_OFF || run->can_confine)
        return run->options.sandbox == SANDBOX_OFF;
    Source source = {0};
    Error ignored;
    bool own = repo_read_source(&source, run->repo, commit.hex, &ignored) == 0 && source_same_code(&source, &run->base);
    source_free(&source);
    return own;
}

static Words trainer_arguments(Run *run, const Ticket *ticket, const char *dir)
{
    Protocol protocol = run->options.protocol;
    protocol.seed = ticket->seed;
    protocol.split = ticket->purpose == PURPOSE_FINAL ? SPLIT_HELDOUT : SPLIT_VAL;
    Words words = {0};
    words_add(&words, "--rev");
    words_add(&words, ticket->commit.hex);
    protocol_add_options(&words, &protocol);
    words_addf(&words, "--dataset-version=%s", run->dataset_hash.hex);
    words_add(&words, "--no-record");
    if (may_go_unconfined(run, ticket->commit))
        words_add(&words, "--no-sandbox");
    if (ticket->purpose == PURPOSE_SCORE && run_experiment(run, ticket->experiment)->status == STATUS_OPEN) {
        words_add(&words, "--profile");
        words_add(&words, "--weights-only");
        words_add(&words, "--overwrite"); // Slurm may start a job again
        words_add(&words, "--save");
        words_addf(&words, "%s/%s", dir, JOB_MODEL_FILE);
    }
    return words;
}

static Words trainer_environment(const Run *run, int slot)
{
    const RunOptions *options = &run->options;
    Words words = {0};
    words_addf(&words, "AUTORESEARCH_SLOT=%d", slot);
    if (run->slots[slot].card[0])
        words_addf(&words, "CUDA_VISIBLE_DEVICES=%s", run->slots[slot].card);
    if (options->slots > 1 && options->launch.executor == EXECUTOR_LOCAL && !uses_cards(run) &&
        !env_text("OMP_NUM_THREADS")) {
        int share = options->hardware.processors / options->slots;
        words_addf(&words, "OMP_NUM_THREADS=%d", share > 1 ? share : 1);
    }
    return words;
}

int jobs_start(Run *run, int slot, int experiment, Purpose purpose, int64_t seed, Error *err)
{
    Ticket ticket = {run->next_job++,     slot, experiment, purpose, run_experiment(run, experiment)->commit, seed,
                     timeout_seconds(run)};
    // No two jobs of a tag have the same id, so no seed is ever tried twice.
    if (purpose != PURPOSE_FINAL)
        ticket.seed = run->options.protocol.seed + (purpose == PURPOSE_SCORE ? 0 : 1 + ticket.id);
    char *name = xformat("%s/%d", JOBS_DIR, ticket.id), *dir = tag_path(run->journal.dir, run->tag_name, name);
    Words arguments = trainer_arguments(run, &ticket, dir), environment = trainer_environment(run, slot);
    int status = job_start(&run->slots[slot].job, dir, ticket, &run->options.launch, &arguments, &environment, err);
    words_free(&environment);
    words_free(&arguments);
    free(dir);
    free(name);
    return status;
}

int jobs_check_slots(Run *run, Error *err)
{
    for (int i = 0; i < run->options.slots && run_tag(run)->best >= 0; i++) {
        Slot *slot = &run->slots[i];
        if (slot->job || slot->set_aside || slot->failures < FAILURES_BEFORE_CHECK)
            continue;
        activity_say(&run->activity, "%d trainings in a row failed in slot %d; trying the best plan there",
                     slot->failures, i);
        slot->checking = true;
        if (jobs_start(run, i, run_tag(run)->best, PURPOSE_NOISE, 0, err) < 0)
            return -1;
    }
    return 0;
}

static int measure_noise(Run *run, Error *err)
{
    int best = run_tag(run)->best, slot;
    int wanted = review_noise(&run->journal, run_tag(run)) > 0
                     ? 0
                     : review_seeds_wanted(&run->journal, run_experiment(run, best));
    run->wants_noise = wanted > 0;
    while (jobs_count(run, best, PURPOSE_NOISE) < wanted && (slot = jobs_free_slot(run, true)) >= 0) {
        if (jobs_start(run, slot, best, PURPOSE_NOISE, 0, err) < 0)
            return -1;
    }
    return 0;
}

int jobs_measure_best(Run *run, Error *err)
{
    const Tag *tag = run_tag(run);
    if (tag->best < 0)
        return 0;
    const Experiment *best = run_experiment(run, tag->best);
    if (present_result(present_of(&run->journal, tag), best)) {
        run->best_tries = 0;
        return run->wants_noise ? measure_noise(run, err) : 0;
    }
    int slot = jobs_free_slot(run, run->best_tries > 0);
    if (slot < 0 || jobs_count(run, best->number, PURPOSE_SCORE) > 0)
        return 1;
    if (run->best_tries >= MOST_BEST_TRIES)
        return fail(err,
                    "exp%d, the best so far, does not train with this card, build and promoted kernels, so there is "
                    "nothing to compare with: %s",
                    best->number, best->trainings[best->training_count - 1].cause);
    run->best_tries++;
    activity_say(&run->activity, "exp%d: training the best again", best->number);
    return jobs_start(run, slot, best->number, PURPOSE_SCORE, 0, err) < 0 ? -1 : 1;
}

// False unless the best has a score under the conditions of this job.
static bool set_pace(Run *run, const Job *job)
{
    const Experiment *best = run_experiment(run, run_tag(run)->best);
    Present present = present_of(&run->journal, run_tag(run));
    const TrainingRecord *result = present_result(present, best), so_far = job_result(job);
    if (!result || !present_includes(present, &so_far))
        return false;
    if (run->pace_job != result->job) {
        run->pace = (Pace){.number = best->number, .curve = result_curve_load(run->journal.dir, best, result)};
        run->pace_job = result->job;
    }
    run->pace.noise = review_noise(&run->journal, run_tag(run)) / result->val_bpb;
    return true;
}

static void stop_if_hopeless(Run *run, Job *job)
{
    const Experiment *experiment = run_experiment(run, job->ticket.experiment);
    if (!run->options.early_stop || job->state != JOB_RUNNING || job->has_summary || job->progress >= 1 ||
        job->ticket.purpose != PURPOSE_SCORE || experiment->status != STATUS_OPEN ||
        experiment->parent != run_tag(run)->best || experiment->parent < 0 || !set_pace(run, job) ||
        !early_stop_hopeless(NULL, &job->curve.brief, &run->pace))
        return;
    if (run->pace.noise == 0)
        run->pace.noise = EARLY_STOP_UNKNOWN_NOISE;
    Buffer why = {0};
    if (early_stop_hopeless(&why, &job->curve.brief, &run->pace))
        job_abort(job, OUTCOME_HOPELESS, buffer_text(&why));
    else
        run->wants_noise = true;
    buffer_free(&why);
}

static int weigh_slot(Run *run, int index, const TrainingRecord *training, Error *err)
{
    Slot *slot = &run->slots[index];
    bool failed = training->outcome == OUTCOME_FAILED || training->outcome == OUTCOME_TIMED_OUT ||
                  training->outcome == OUTCOME_CANCELLED;
    slot->failures = failed ? slot->failures + 1 : 0;
    slot->set_aside = failed && slot->checking;
    slot->checking = false;
    if (slot->set_aside && jobs_usable_slots(run) == 0)
        return fail(err, "even the best plan no longer trains: %s", training->cause);
    if (slot->set_aside)
        activity_say(&run->activity, "slot %d%s%s is set aside: even the best plan fails there", index,
                     slot->card[0] ? ", card " : "", slot->card);
    return 0;
}

int jobs_collect(Run *run, Error *err)
{
    int ended = 0;
    for (int i = 0; i < run->options.slots; i++) {
        Job *job = run->slots[i].job;
        if (!job)
            continue;
        int64_t steps = job->steps;
        job_poll(job);
        if (job->steps > steps)
            stop_if_hopeless(run, job);
        // The signal that ends the run may have reached the trainer first.
        if (job->state != JOB_ENDED || (*run->options.interrupt && !job->has_summary))
            continue;
        TrainingRecord training;
        if (record_result(run, job, &training, err) < 0 || weigh_slot(run, i, &training, err) < 0)
            return -1;
        job_discard(job);
        run->slots[i].job = NULL;
        ended++;
    }
    return ended;
}

void jobs_close(Run *run)
{
    for (int i = 0; run->slots && i < run->options.slots; i++) {
        job_abandon(run->slots[i].job);
        run->slots[i].job = NULL;
    }
}
