// The scheduler. Each pass asks the judge what every open experiment needs, gives that to a free slot, and fills the
// slots that are left with new experiments. One slot is the plain loop.
#include "agent/loop/run.h"

#include "agent/loop/limits.h"
#include "agent/loop/outside_agent.h"
#include "agent/loop/requests.h"
#include "agent/loop/status.h"
#include "agent/loop/tag_start.h"
#include "agent/loop/trainings.h"
#include "agent/propose/ideas.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "llm/bill_file.h"
#include "records/records.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const double TICK_SECONDS = 0.02, PASS_SECONDS = 0.25, HEARTBEAT_SECONDS = 4;
static const double AGENT_MOMENT_SECONDS = 2;
static const double LAST_NOTES_SECONDS = 180; // that a conversation has for the notebook, at the end of a run
static const double IDLE_SECONDS = 1.5;       // a slot that waits this long for a proposal measures the noise meanwhile

struct Run {
    RunOptions options;
    TagBase base;
    // The parts.
    TagStore store;
    Referee referee;
    Slots slots;
    Ideas ideas;
    History history;
    Trainings trainings;
    Faults faults;
    RunStatus status;
    OutsideAgent agent;
    Buffer hardware, protocol; // as the LLM reads of them

    int first_job; // of those that this run starts
    bool stop_requested, stop_now;
    int final_seeds; // of the final check, once it has begun; else 0
    double busy_at;  // when a slot was last wanted by anyone but the tuner
    int spent_on; // one more than the best for which the tuner found nothing, beside an agent or a conversation; else 0
    double full_at;   // when there was last no free slot
    double ended_at;  // when the conversation was told of the end; else 0
    int rows_advised; // of the journal's, that the conversation's advice is based on
    bool recovering;  // a fault cut the last pass short
    Error failure;    // what ended the run, if anything did
};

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

cJSON *run_summary(const Run *run)
{
    return run_status_to_json(&run->status);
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
    Candidate candidate = {.proposer = xstrdup(experiment->proposer), .parent = -1};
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

// A model that computes beside a timed training takes steps from it, and so changes its score. So they take turns.
static bool takes_turns(const Run *run)
{
    const RunOptions *options = &run->options;
    return run->ideas.computes_here && options->protocol.steps == 0 && options->slots == 1 &&
           options->launch.executor == EXECUTOR_LOCAL;
}

// How long an outside agent has to follow up its last result before the tuner takes the slot.
static double agent_moment(const Run *run)
{
    return fmax(AGENT_MOMENT_SECONDS, 0.1 * limits_of(run).training_seconds);
}

static bool tuner_is_spent(const Run *run)
{
    return run->spent_on == run_tag(run)->best + 1;
}

// An LLM that uses tools has all the trials that it can fill, unless it was given a share.
static bool tuner_is_owed_a_trial(const Run *run)
{
    const Tag *tag = run_tag(run);
    if (run->options.llm_share == 0 || run->options.llm_share == 1 || tuner_is_spent(run))
        return false;
    int tuned = 0;
    for (int i = 0; i < tag->experiment_count; i++)
        tuned += strcmp(store_experiment(&run->store, tag->experiments[i])->proposer, PROPOSER_TUNER) == 0;
    return tuned + 1 <= (1 - run->options.llm_share) * tag->experiment_count;
}

// How long a slot has been free while the LLM was in conversation, or how long a single proposal has been awaited.
static double waited_seconds(const Run *run)
{
    return run->ideas.conversation ? clock_now() - run->full_at : ideas_waited_seconds(&run->ideas);
}

static bool tuner_must_wait(const Run *run)
{
    if (run->options.awaited)
        return true;
    if (run->ideas.conversation)
        return !tuner_is_owed_a_trial(run) && (run->options.llm_share == 1 || takes_turns(run) || tuner_is_spent(run) ||
                                               waited_seconds(run) < AGENT_MOMENT_SECONDS);
    return outside_agent_is_on(&run->agent) && (clock_now() - run->busy_at < agent_moment(run) || tuner_is_spent(run));
}

static int follow_history(Run *run, Error *err)
{
    history_follow(&run->history, &run->store);
    const Tag *tag = run_tag(run);
    if (run->history.count == 0 || run->history.trials[run->history.best].number != tag->best)
        return fail(err, "the commit of exp%d, the best so far, is no longer in the repository", tag->best);
    return 0;
}

static int tend_conversation(Run *run, Error *err)
{
    Ideas *ideas = &run->ideas;
    if (!ideas->conversation || slots_find_free(&run->slots, false) < 0)
        run->full_at = clock_now();
    bool has_news = !ideas->conversation || run->rows_advised < run->store.journal.row_count;
    if (ideas_in_turns(ideas) && !ideas->busy && has_news) {
        if (follow_history(run, err) < 0)
            return -1;
        run->rows_advised = run->store.journal.row_count;
        ideas_converse(ideas, &run->history, &run->store.journal, run_tag(run));
    }
    if (ideas->conversation)
        conversation_allow(ideas->conversation,
                           !tuner_is_owed_a_trial(run) && !(takes_turns(run) && slots_running(&run->slots) > 0));
    return 0;
}

// An LLM is slow, so it is asked ahead. The tuner is quick, and does better for knowing the latest result.
static int ask_for_candidate(Run *run, Error *err)
{
    bool ahead = !run->ideas.conversation && (strcmp(run->ideas.model, "none") != 0 || run->options.slots > 1);
    bool wanted = !run->ideas.busy && !run->ideas.ready.proposer && (ahead || slots_find_free(&run->slots, false) >= 0);
    if (!wanted || tuner_must_wait(run) || (takes_turns(run) && slots_running(&run->slots) > 0))
        return 0;
    if (follow_history(run, err) < 0)
        return -1;
    return ideas_ask(&run->ideas, &run->history, &run->store.journal, run_tag(run),
                     experiments_vetter(&run->store, &run->base, -1), err);
}

// Returns 1 if the proposer has just finished. With `cancel`, makes it finish.
static int collect_ideas(Run *run, bool cancel, Error *err)
{
    bool finished = ideas_collect(&run->ideas, cancel);
    bool found_none = finished && !cancel && run->ideas.found_none;
    if (found_none && (outside_agent_is_on(&run->agent) || ideas_in_turns(&run->ideas)))
        run->spent_on = run_tag(run)->best + 1;
    else if (found_none)
        run->status.ending = "nothing new is left to propose";
    cJSON *bill = ideas_bill(&run->ideas, run_tag(run));
    if (bill && journal_write(&run->store.journal, bill, err) < 0)
        return -1;
    if (bill)
        ideas_bill_recorded(&run->ideas);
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
    bool idle =
        tag->best < 0 ? run->options.max != 1 && slots_running(&run->slots) > 0 : waited_seconds(run) > IDLE_SECONDS;
    if (!idle || run->options.judge != JUDGE_NOISE || takes_turns(run))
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
        run->agent.has_asked = true;
        run->busy_at = clock_now();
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
    if (run_tag(run)->baseline >= 0 && (tend_conversation(run, err) < 0 || ask_for_candidate(run, err) < 0))
        return -1;
    return measure_noise_while_idle(run, err);
}

// ---- The final check ----

static bool wants_final(const Run *run)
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

// It starts once there is a baseline. At the end it has a moment to take note of its last result.
static void tend_agent(Run *run)
{
    if (!outside_agent_is_on(&run->agent) || run_tag(run)->baseline < 0)
        return;
    bool started = outside_agent_tend(&run->agent, !run->status.ending);
    if (requests_are_training(&run->trainings) || (started && run->busy_at == 0))
        run->busy_at = clock_now();
    bool lingers =
        run->agent.running && slots_running(&run->slots) + (clock_now() - run->busy_at < agent_moment(run)) > 0;
    if (run->status.ending && (!lingers || limits_seconds_left(limits_of(run)) <= 0))
        outside_agent_close(&run->agent);
}

// At the end, the LLM hears its last results and may write them down. True until it has.
static bool conversation_lingers(Run *run)
{
    Conversation *conversation = run->ideas.conversation;
    if (!conversation || run->stop_requested || limits_seconds_left(limits_of(run)) <= 0)
        return false;
    bool settled = slots_running(&run->slots) == 0 || run_tag(run)->judged == run_tag(run)->experiment_count;
    if (settled && run->ended_at == 0) {
        run->ended_at = clock_now();
        conversation_wind_down(conversation);
    }
    conversation_allow(conversation, run->ended_at > 0 && !(takes_turns(run) && slots_running(&run->slots) > 0));
    return run->ended_at == 0 || clock_now() - run->ended_at < LAST_NOTES_SECONDS;
}

// Returns 1 once nothing is left to do.
static int advance(Run *run, Error *err)
{
    check_limits(run);
    Conversation *conversation = run->ideas.conversation;
    if (conversation && takes_turns(run) && !conversation_allow(conversation, false) && !run->status.ending)
        return 0;
    for (int slot; !run->status.ending && run_tag(run)->best >= 0 && (slot = slots_pick_suspect(&run->slots)) >= 0;) {
        if (trainings_start(&run->trainings, slot, (TrainingOrder){run_tag(run)->best, .purpose = PURPOSE_NOISE}, err) <
            0)
            return -1;
    }
    if (advance_open_experiments(run, err) < 0)
        return -1;
    check_limits(run);
    tend_agent(run);
    if (!run->status.ending && advance_search(run, err) < 0)
        return -1;
    if (!run->status.ending)
        return 0;
    bool lingers = conversation_lingers(run);
    if (collect_ideas(run, !lingers, err) < 0)
        return -1;
    if (outside_agent_is_on(&run->agent) || (lingers && takes_turns(run)))
        return 0;
    bool all_judged = run_tag(run)->judged == run_tag(run)->experiment_count;
    if (all_judged && !run->stop_requested && wants_final(run) && advance_final(run, err) < 0)
        return -1;
    if (all_judged && !run->stop_requested && wants_ablation(run) && !wants_final(run) &&
        advance_ablation(run, err) < 0)
        return -1;
    return slots_running(&run->slots) == 0 && !lingers;
}

static bool may_pass(const Run *run, const Error *fault)
{
    return slots_usable(&run->slots) > 0 && faults_may_pass(&run->faults, fault);
}

// Returns false once there is no use in waiting longer.
static bool wait_out(void *context, const Error *fault)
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
        status_show_progress(&run->status, waited_seconds(run));
    }
    if (ended || run->trainings.next_job > started)
        status_write(&run->status);
    return 0;
}

static int schedule(Run *run, Error *err)
{
    double last_pass = -INFINITY;
    for (int over; (over = tick(run, &last_pass, err)) <= 0; clock_sleep(TICK_SECONDS)) {
        if (over < 0 && !(may_pass(run, err) && wait_out(run, err)))
            return -1;
        run->recovering |= over < 0;
        if (clock_now() - run->status.written > HEARTBEAT_SECONDS)
            status_write(&run->status);
    }
    return 0;
}

// ---- Opening and ending ----

static int open_ideas(Run *run, Error *err)
{
    const RunOptions *options = &run->options;
    TagStore *store = &run->store;
    if (options->awaited) {
        run->ideas.model = "none";
        return 0;
    }
    hardware_describe(&run->hardware, &options->hardware);
    protocol_describe(&run->protocol, &options->protocol);
    buffer_printf(&run->protocol, ", vocabulary %d", run->base.compile.vocab);
    Situation setting = {.hardware = run->hardware.data,
                         .protocol = run->protocol.data,
                         .no_code = !run->base.can_confine && options->sandbox != SANDBOX_OFF};
    uint64_t seed = (uint64_t)options->protocol.seed + ((uint64_t)store->journal.experiment_count << 32);
    ProposerOptions chosen = {options->llm, options->llm_share, seed, .activity = &store->activity};
    chosen.bench = (Bench){store->journal.dir, store->name, .compile = run->base.compile};
    chosen.slots = options->slots;
    chosen.llm.max_dollars = options->max_dollars;
    chosen.llm.spent = store->tag < 0 ? (LlmUsage){0} : run_tag(run)->spend;
    return ideas_open(&run->ideas, chosen, setting, tag_path(store->journal.dir, store->name, BILL_FILE), err);
}

int run_open(Run **out, const RunOptions *options, Error *err)
{
    Run *run = *out = xcalloc(1, sizeof *run);
    run->options = *options;
    run->status = (RunStatus){&run->store, &run->slots, .started_at = clock_wall(), .opened = clock_now()};
    options = &run->options;
    TagStore *store = &run->store;
    run->slots =
        (Slots){options->slots, &options->launch, &options->hardware, &options->protocol, .activity = &store->activity};
    if (slots_open(&run->slots, err) < 0 ||
        store_open(store, options->protocol.dataset, options->tag, options->out, err) < 0)
        return -1;
    run->status.seconds_before = store->tag < 0 ? 0 : run_tag(run)->seconds;
    int first_experiment = store->journal.experiment_count;
    if (tag_prepare(&run->base, store, options, err) < 0 || open_ideas(run, err) < 0 ||
        tag_start(store, &run->base, options, run->ideas.model, err) < 0 ||
        experiments_catch_up(store, &run->base, err) < 0)
        return -1;
    if (!options->awaited)
        ideas_resume(&run->ideas, run_tag(run));
    outside_agent_open(&run->agent, options->agent, options->agent_restarts, store);
    run->first_job = run_tag(run)->jobs;
    run->referee = (Referee){&store->journal, store->tag, .first_experiment = first_experiment};
    run->faults = (Faults){store, .base = &run->base};
    run->trainings = (Trainings){options, &run->base, &run->faults, store, &run->slots, .referee = &run->referee};
    if (trainings_adopt(&run->trainings, err) < 0)
        return -1;
    if (options->final_seeds > 0 && !run->base.has_heldout)
        activity_say(&run->store.activity, "the dataset has no held-out rows, so there will be no final check");
    if (!run->base.can_confine && options->sandbox != SANDBOX_OFF && strcmp(run->ideas.model, "none") != 0)
        activity_say(&run->store.activity,
                     "warning: the LLM may change only the values of settings, not code, as code cannot be confined on "
                     "this machine: %s. --no-sandbox lets its code run unconfined",
                     run->base.why_unconfined.message);
    status_write(&run->status);
    return 0;
}

const TagStore *run_store(const Run *run)
{
    return &run->store;
}

static void say_results(Run *run)
{
    status_say_results(&run->status);
    const Tag *tag = run_tag(run);
    if (!(tag->final.seeds > 0 && tag->final.winner == tag->best) && wants_final(run) && run->final_seeds == 0)
        activity_say(&run->store.activity,
                     "the gain is unchecked; the same command with --max %d%s runs only the final check",
                     tag->experiment_count, run->status.ending == ENDING_HOURS ? " and more --max-hours" : "");
}

static void end_as_failed(Run *run, const Error *cause)
{
    run->failure = *cause;
    run->status.ending = run->failure.message;
    run->status.end_status = "failed";
    activity_log(&run->store.activity, run->status.ending);
}

// The user may have left the branch since it last had to stay behind.
static int close_records(Run *run, Error *err)
{
    while (experiments_catch_up(&run->store, &run->base, err) < 0) {
        if (!may_pass(run, err) || !wait_out(run, err))
            return -1;
    }
    return 0;
}

int run_experiments(Run *run, Error *err)
{
    run->store.journal.retry = wait_out;
    run->store.journal.retry_context = run;
    int status = schedule(run, err);
    outside_agent_close(&run->agent);
    slots_abandon(&run->slots);
    run->status.end_status = run->stop_requested ? "stopped" : "finished";
    if (*run->options.interrupt)
        run->status.ending = run->status.end_status = "interrupted";
    Error late;
    if (close_records(run, status < 0 ? &late : err) < 0)
        status = -1;
    if (status < 0)
        end_as_failed(run, err);
    cJSON *end = record_end(run->store.name, run->status.ending, run->status.end_status);
    if (journal_write(&run->store.journal, end, status < 0 ? &late : err) < 0 && status == 0) {
        end_as_failed(run, err);
        status = -1;
    }
    if (status == 0 && (!run->options.awaited || run->options.final_seeds > 0))
        say_results(run);
    status_write(&run->status);
    return status;
}

void run_close(Run *run)
{
    if (!run)
        return;
    outside_agent_close(&run->agent);
    slots_abandon(&run->slots);
    ideas_close(&run->ideas);
    buffer_free(&run->hardware);
    buffer_free(&run->protocol);
    history_free(&run->history);
    store_close(&run->store);
    source_free(&run->base.source);
    free(run);
}
