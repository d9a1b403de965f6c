#include "agent/loop/scheduler.h"

#include "agent/loop/requests.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "records/records.h"

#include <malloc.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const double TICK_SECONDS = 0.02, PASS_SECONDS = 0.25, HEARTBEAT_SECONDS = 4;
static const double IDLE_SECONDS = 1.5; // a slot that waits this long for a proposal measures the noise meanwhile

static const Tag *run_tag(const Run *run)
{
    return store_tag(&run->store);
}

// ---- Limits ----

// With one keep, the final check is its ablation. Only a night that was given hours spends them so.
static bool wants_ablation(const Run *run)
{
    return run->options.max_hours > 0 && run->options.final_seeds > 0 && run_tag(run)->kept > 1;
}

static Limits limits_of(const Run *run)
{
    const Tag *tag = run_tag(run);
    return (Limits){
        .max = run->options.max,
        .max_hours = run->options.max_hours,
        .max_dollars = run->ideas.max_dollars,
        .final_seeds = run->base.has_heldout ? run->options.final_seeds : 0,
        .ablations = wants_ablation(run) ? tag->kept + 1 : 0,
        .experiments = tag->experiment_count,
        .slots = slots_usable(&run->slots),
        .seconds = status_seconds(&run->status),
        .dollars = tag->spend.dollars,
        .training_seconds =
            tag->best < 0 ? 0 : experiment_result(store_experiment(&run->store, tag->best))->total_seconds,
        .paid_ahead =
            tag->spend.dollars >= run->ideas.max_dollars && run->ideas.max_dollars > 0 && ideas_paid_ahead(&run->ideas),
    };
}

static void check_stop_file(Run *run)
{
    char *path = tag_path(run->store.journal.dir, run->store.name, STOP_FILE);
    Buffer request = {0};
    Error absent;
    if (file_read(&request, path, 4096, &absent) == 0) {
        run->stop_now = strcmp(buffer_text(&request), STOP_NOW) == 0;
        if (!run->stop_requested && !run->stop_now)
            activity_say(&run->store.activity, "asked to stop; finishing what has begun");
        run->stop_requested = true;
        run->status.ending = "asked to stop";
    }
    buffer_free(&request);
    free(path);
}

static void check_limits(Run *run)
{
    check_stop_file(run);
    if (!run->status.ending && run_tag(run)->baseline >= 0)
        run->status.ending = limits_reached(limits_of(run));
    if (!run->status.ending && run->options.awaited && run_tag(run)->baseline >= 0 &&
        !requests_wait(&run->trainings, run->options.awaited))
        run->status.ending = "did what was asked";
}

// ---- Open experiments ----

static int add_verdict(Run *run, int number, const Next *next, Error *err)
{
    Experiment verdict = {.number = number,
                          .status = next->status,
                          .notes = next->notes,
                          .shown = next->shown,
                          .gain = next->gain,
                          .noise = next->noise};
    return store_add_verdict(&run->store, verdict, err);
}

static int move_or_discard(Run *run, int number, Next *next, Error *err)
{
    const Experiment *experiment = store_experiment(&run->store, number);
    Candidate candidate = {.proposer = xstrdup(experiment->proposer),
                           .parent = -1,
                           .to_end = experiment->to_end,
                           .again = experiment->again};
    snprintf(candidate.request.hex, sizeof candidate.request.hex, "%s", experiment->request);
    Error why;
    int status = 0;
    if (proposal_from_text(&candidate.proposal, experiment->proposal, &why) == 0 &&
        experiments_rebase(&candidate, &run->store, &run->base, number, &why) == 0) {
        status = experiments_add(&run->store, &candidate, number, err);
    } else if ((status = faults_check_machine(&run->faults, err)) == 0) {
        size_t used = strlen(next->notes);
        snprintf(next->notes + used, sizeof next->notes - used, ": %s", why.message);
        status = add_verdict(run, number, next, err);
    }
    candidate_free(&candidate);
    return status;
}

static int start_for_judge(Run *run, TrainingOrder order, Error *err)
{
    int slot = slots_find_free(&run->slots, order.after_failure);
    if (slot < 0 || run->recovering || slots_training(&run->slots, order.experiment, order.purpose) > 0)
        return 0;
    Limits limits = limits_of(run);
    if (limits_seconds_left(limits) < limits.training_seconds && run_tag(run)->baseline >= 0) {
        run->status.ending = ENDING_HOURS; // the experiment stays open, for a run with more time
        return 0;
    }
    return trainings_start(&run->trainings, slot, order, err);
}

// Returns 1 if the journal changed, so that other experiments need another look.
static int advance_experiment(Run *run, int number, Error *err)
{
    if (slots_training(&run->slots, number, PURPOSE_SCORE) + slots_training(&run->slots, number, PURPOSE_CONFIRM) > 0)
        return 0;
    ReviewRules rules = {.judge = run->options.judge, .several_slots = run->options.slots > 1};
    Next next = review_experiment(&run->store.journal, store_experiment(&run->store, number), rules);
    if (next.kind == NEXT_TRAIN)
        return start_for_judge(run, next.order, err);
    if ((next.kind == NEXT_MOVE ? move_or_discard(run, number, &next, err) : add_verdict(run, number, &next, err)) < 0)
        return -1;
    if (run_tag(run)->baseline < 0)
        return fail(
            err, "the baseline failed each time, so there is nothing to compare with: %s (see %s/experiments/exp%d/%s)",
            next.notes, run->store.journal.dir, number, LOG_FILE);
    return 1;
}

static int advance_open_experiments(Run *run, Error *err)
{
    for (int i = 0; i < run_tag(run)->experiment_count; i++) {
        int number = run_tag(run)->experiments[i];
        if (store_experiment(&run->store, number)->status != STATUS_OPEN)
            continue;
        int changed = advance_experiment(run, number, err);
        if (changed < 0)
            return -1;
        i = changed ? -1 : i;
    }
    return 0;
}

// ---- New experiments ----

static int start_ready_candidate(Run *run, Error *err)
{
    Candidate *candidate = &run->ideas.ready;
    int slot = slots_find_free(&run->slots, false), status = 0;
    if (!candidate->proposer || slot < 0)
        return 0;
    Error why;
    int recorded = run_tag(run)->experiment_count;
    if (experiments_rebase(candidate, &run->store, &run->base, -1, &why) < 0) {
        candidate->parent = -1; // so that it is applied and checked afresh
        if (faults_check_machine(&run->faults, err) < 0)
            return -1;
        activity_say(&run->store.activity, "dropped \"%s\", which no longer applies: %s",
                     candidate->proposal.description, why.message);
        status = journal_write(&run->store.journal, record_proposal(run->store.name, (LlmUsage){0}, 1, "", ""), err);
    } else {
        status = experiments_add(&run->store, candidate, -1, err);
        const Tag *tag = run_tag(run);
        TrainingOrder order = {tag->experiments[tag->experiment_count - 1], .purpose = PURPOSE_SCORE};
        if (status == 0)
            status = trainings_start(&run->trainings, slot, order, err);
    }
    if (status == 0 || run_tag(run)->experiment_count > recorded)
        candidate_free(candidate);
    return status;
}

// Returns 1 if the proposer has just finished. With `cancel`, makes it finish.
static int collect_ideas(Run *run, bool cancel, Error *err)
{
    bool exhausted = false;
    int finished = turns_collect(&run->turns, &exhausted, cancel, err);
    if (exhausted)
        run->status.ending = "nothing new is left to propose";
    return finished;
}

static int start_seeds(Run *run, int number, int wanted, Error *err)
{
    for (int slot; slots_training(&run->slots, number, PURPOSE_NOISE) < wanted &&
                   (slot = slots_find_free(&run->slots, true)) >= 0;) {
        if (trainings_start(&run->trainings, slot, (TrainingOrder){number, .purpose = PURPOSE_NOISE}, err) < 0)
            return -1;
    }
    return 0;
}

// The judge will want these seeds at the first close call, and a slot with nothing else to do gives them free.
static int measure_noise_while_idle(Run *run, Error *err)
{
    const Tag *tag = run_tag(run);
    bool idle = tag->best < 0 ? run->options.max != 1 && slots_running(&run->slots) > 0
                              : turns_waited_seconds(&run->turns) > IDLE_SECONDS;
    if (!idle || run->options.judge != JUDGE_NOISE || turns_alternate(&run->turns))
        return 0;
    int number = tag->best >= 0 ? tag->best : tag->experiments[tag->experiment_count - 1];
    return start_seeds(run, number, review_seeds_wanted(&run->store.journal, store_experiment(&run->store, number)),
                       err);
}

static int train_best_again(Run *run, TrainingOrder order, Error *err)
{
    int slot = slots_find_free(&run->slots, order.after_failure);
    if (slot < 0 || slots_training(&run->slots, order.experiment, order.purpose) > 0)
        return 0;
    if (referee_count_best_try(&run->referee, err) < 0)
        return -1;
    activity_say(&run->store.activity, "exp%d: training the best again", order.experiment);
    return trainings_start(&run->trainings, slot, order, err);
}

// The queue comes before the proposer.
static int serve_queue(Run *run, Error *err)
{
    int served;
    while ((served = requests_serve(&run->trainings, &run->faults, err)) > 0) {
        turns_note_request(&run->turns);
        check_limits(run);
        if (run->status.ending)
            break;
    }
    return served;
}

static int advance_search(Run *run, Error *err)
{
    TrainingOrder order;
    if (referee_best_lacks_score(&order, &run->referee))
        return train_best_again(run, order, err);
    if (start_seeds(run, run_tag(run)->best, referee_seeds_wanted(&run->referee), err) < 0)
        return -1;
    if (run_tag(run)->baseline >= 0 && serve_queue(run, err) < 0)
        return -1;
    if (run_tag(run)->baseline >= 0 && !run->status.ending && start_ready_candidate(run, err) < 0)
        return -1;
    check_limits(run);
    if (run->status.ending)
        return 0;
    if (run_tag(run)->baseline >= 0 && turns_ask(&run->turns, limits_of(run), err) < 0)
        return -1;
    return measure_noise_while_idle(run, err);
}

// ---- The final check ----

bool scheduler_wants_final(const Run *run)
{
    return limits_of(run).final_seeds > 0 &&
           final_is_due(&(FinalCheck){&run->store.journal, run_tag(run), .first_job = run->first_job});
}

static int advance_final(Run *run, Error *err)
{
    if (run->final_seeds == 0) {
        run->final_seeds = limits_final_seeds(limits_of(run));
        if (run->final_seeds == 0) {
            if (slots_running(&run->slots) == 0)
                activity_say(&run->store.activity, "--max-hours leaves no time for the final check");
            return 0;
        }
        activity_say(&run->store.activity, "final check: exp%d against exp%d, on %d fresh seeds and held-out rows",
                     run_tag(run)->best, run_tag(run)->baseline, run->final_seeds);
    }
    TrainingOrder running[MAX_SLOTS];
    FinalCheck check = {&run->store.journal, run_tag(run), run->first_job, run->final_seeds, .running = running};
    for (int i = 0; i < run->options.slots; i++) {
        const Job *job = run->slots.items[i].job;
        if (job)
            running[check.running_count++] =
                (TrainingOrder){job->ticket.experiment, job->ticket.purpose, .seed = job->ticket.seed};
    }
    FinalNext next;
    if (final_next(&next, &check, err) < 0)
        return -1;
    for (int i = 0; i < next.count; i++) {
        int slot = slots_find_free(&run->slots, next.orders[i].after_failure);
        if (slot >= 0 && trainings_start(&run->trainings, slot, next.orders[i], err) < 0)
            return -1;
    }
    return next.result.seeds > 0 ? journal_write(&run->store.journal, record_final(run->store.name, &next.result), err)
                                 : 0;
}

static int advance_ablation(Run *run, Error *err)
{
    Limits limits = limits_of(run);
    double trainings_left = limits_seconds_left(limits) / fmax(1.1 * limits.training_seconds, 1e-3);
    return requests_ablate(&run->trainings, &run->faults, trainings_left, err);
}

// ---- The passes ----

// Returns 1 once nothing is left to do.
static int advance(Run *run, Error *err)
{
    check_limits(run);
    Conversation *conversation = run->ideas.conversation;
    if (conversation && turns_alternate(&run->turns) && !conversation_allow(conversation, false) && !run->status.ending)
        return 0;
    for (int slot; !run->status.ending && run_tag(run)->best >= 0 && (slot = slots_pick_suspect(&run->slots)) >= 0;) {
        if (trainings_start(&run->trainings, slot, (TrainingOrder){run_tag(run)->best, .purpose = PURPOSE_NOISE}, err) <
            0)
            return -1;
    }
    if (advance_open_experiments(run, err) < 0)
        return -1;
    check_limits(run);
    turns_tend_agent(&run->turns, limits_of(run), requests_are_training(&run->trainings), run->status.ending != NULL);
    if (!run->status.ending && advance_search(run, err) < 0)
        return -1;
    if (!run->status.ending)
        return 0;
    bool lingers = !run->stop_requested && turns_wind_down(&run->turns, limits_of(run));
    if (collect_ideas(run, !lingers, err) < 0)
        return -1;
    if (outside_agent_is_on(&run->agent) || (lingers && turns_alternate(&run->turns)))
        return 0;
    bool all_judged = run_tag(run)->judged == run_tag(run)->experiment_count;
    if (all_judged && !run->stop_requested && scheduler_wants_final(run) && advance_final(run, err) < 0)
        return -1;
    if (all_judged && !run->stop_requested && wants_ablation(run) && !scheduler_wants_final(run) &&
        advance_ablation(run, err) < 0)
        return -1;
    return slots_running(&run->slots) == 0 && !lingers;
}

bool scheduler_may_pass(const Run *run, const Error *fault)
{
    return slots_usable(&run->slots) > 0 && faults_may_pass(&run->faults, fault);
}

bool scheduler_wait_out(void *context, const Error *fault)
{
    Run *run = context;
    if (patience_note(&run->faults.patience, clock_now()))
        activity_say(&run->store.activity, "%s; waiting up to %d minutes for that to pass", fault->message,
                     PATIENCE_MINUTES);
    if (!run->status.end_status)
        check_stop_file(run);
    if (*run->options.interrupt || run->stop_now || patience_is_spent(&run->faults.patience) ||
        limits_seconds_left(limits_of(run)) < 0)
        return false;
    clock_sleep(PASS_SECONDS);
    return true;
}

// A proposer that finds nothing may have had every idea refused by a machine that compiles none.
static int collect_proposal(Run *run, Error *err)
{
    bool was_ending = run->status.ending != NULL;
    int proposed = collect_ideas(run, false, err);
    if (proposed > 0 && !was_ending && run->status.ending && faults_check_machine(&run->faults, err) < 0) {
        run->status.ending = NULL;
        return -1;
    }
    return proposed;
}

// Nothing starts until the machine is fit for it. Verdicts go on, as each frees the room of a model.
static int check_fitness(Run *run, Error *err)
{
    int status = run->recovering ? faults_check_machine(&run->faults, err) : faults_check_room(&run->faults, err);
    if (status == 0 && run->recovering)
        status = experiments_catch_up(&run->store, &run->base, err);
    run->recovering = status < 0;
    Error same;
    if (run->recovering && !run->faults.cannot_compile)
        advance_open_experiments(run, &same);
    return status;
}

// Returns 1 once the run is over.
static int tick(Run *run, double *last_pass, Error *err)
{
    int ended = trainings_collect(&run->trainings, err), proposed = ended < 0 ? -1 : collect_proposal(run, err);
    if (proposed < 0)
        return -1;
    outside_agent_listen(&run->agent);
    if (*run->options.interrupt || run->stop_now)
        return collect_ideas(run, true, err) < 0 ? -1 : 1;
    int started = run->trainings.next_job;
    if (ended || proposed || clock_now() - *last_pass > PASS_SECONDS) {
        int over = check_fitness(run, err) < 0 ? -1 : advance(run, err);
        if (over)
            return over;
        *last_pass = clock_now();
        status_show_progress(&run->status, turns_waited_seconds(&run->turns));
    }
    if (ended || run->trainings.next_job > started)
        status_write(&run->status);
    if (ended)
        malloc_trim(0); // the gaps that an experiment's work has left between the records
    return 0;
}

int scheduler_run(Run *run, Error *err)
{
    // Left alone, glibc raises its thresholds with each larger block that is freed, and so keeps ever more as prompts
    // and the history grow.
    mallopt(M_TRIM_THRESHOLD, 128 << 10);
    double last_pass = -INFINITY;
    for (int over; (over = tick(run, &last_pass, err)) <= 0; clock_sleep(TICK_SECONDS)) {
        if (over < 0 && !(scheduler_may_pass(run, err) && scheduler_wait_out(run, err)))
            return -1;
        run->recovering |= over < 0;
        if (clock_now() - run->status.written > HEARTBEAT_SECONDS)
            status_write(&run->status);
    }
    return 0;
}
