// The proposer works on a thread of its own, so that the next experiment is ready when a training ends. While the
// thread is busy it alone touches `request`, and nothing changes the history.
#include "agent/loop/run_state.h"

#include "agent/history_refresh.h"
#include "agent/propose/proposer.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "llm/bill_file.h"
#include "records/layout.h"
#include "records/records.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    Situation situation;
    Proposal *in_flight;
    Buffer profile;
    Vetter vetter;
    // What comes back.
    int status;
    Error error;
    Offer offer;
    Candidate vetted;
    int rejected;
} Request;

struct Ideas {
    Proposer *proposer;
    Activity *activity;
    Buffer hardware, protocol;
    char *program_path, *bill_path;
    LlmUsage journalled;
    LlmUsage spent_before; // more than that, if a kill kept some from the journal
    History history;
    int rows_seen; // of the journal's, by the history

    bool takes_turns; // with the trainer
    bool busy;
    double asked_at;
    pthread_t thread;
    atomic_bool cancel, done;
    Request request;
    Candidate ready; // if it has a proposer
};

static int vet(void *context, const Source *source, Error *err)
{
    Request *request = &((Ideas *)context)->request;
    int status = vetter_check(&request->vetted, &request->vetter, source, err);
    request->rejected += status < 0;
    return status;
}

static void say(void *context, const char *line)
{
    activity_say(((Ideas *)context)->activity, "%s", line);
}

static int keep_bill(void *context, const LlmUsage *spent, Error *err)
{
    return bill_file_save(((Ideas *)context)->bill_path, spent, err);
}

// Once the LLM is known to cost money, its default cap ends the run as --max-dollars does.
static void adopt_default_cap(Run *run)
{
    const Llm *llm = proposer_llm(run->ideas->proposer);
    if (llm && llm_paid(llm) && run->options.max_dollars == 0)
        run->options.max_dollars = LLM_DEFAULT_MAX_DOLLARS;
}

int ideas_open(Run *run, Error *err)
{
    const RunOptions *chosen = &run->options;
    Ideas *ideas = run->ideas = xcalloc(1, sizeof *ideas);
    ideas->activity = &run->activity;
    hardware_describe(&ideas->hardware, &chosen->hardware);
    protocol_describe(&ideas->protocol, &chosen->protocol);
    buffer_printf(&ideas->protocol, ", vocabulary %d", run->compile.vocab);
    ideas->program_path = lab_path("program.md");
    ideas->bill_path = tag_path(run->journal.dir, run->tag_name, BILL_FILE);
    Spend spend = run->tag < 0 ? (Spend){0} : run_tag(run)->spend;
    ideas->spent_before = ideas->journalled =
        (LlmUsage){spend.requests, spend.input_tokens, spend.output_tokens, spend.dollars};
    bill_file_merge(&ideas->spent_before, ideas->bill_path);

    ProposerOptions options = {
        .llm = chosen->llm,
        .llm_share = chosen->llm_share,
        .program_path = ideas->program_path,
        .seed = (uint64_t)chosen->protocol.seed + ((uint64_t)run->journal.experiment_count << 32),
        .vet = vet,
        .say = say,
        .context = ideas,
    };
    options.llm.cancel = &ideas->cancel;
    options.llm.max_dollars = chosen->max_dollars;
    options.llm.spent = ideas->spent_before;
    options.llm.say = say;
    options.llm.keep_bill = keep_bill;
    options.llm.context = ideas;
    if (proposer_open(&ideas->proposer, &options, err) < 0)
        return -1;
    adopt_default_cap(run);
    // A model that computes beside a timed training takes steps from it, and so changes its score.
    const Llm *llm = proposer_llm(ideas->proposer);
    ideas->takes_turns = llm && llm_runs_here(llm) && chosen->protocol.steps == 0 && chosen->slots == 1 &&
                         chosen->launch.executor == EXECUTOR_LOCAL;
    return 0;
}

const char *ideas_model(const Run *run)
{
    return proposer_model(run->ideas->proposer);
}

bool run_takes_turns(const Run *run)
{
    return run->ideas->takes_turns;
}

void ideas_resume(Run *run)
{
    const Tag *tag = run_tag(run);
    Error ignored;
    if (*tag->waiting && candidate_parse(&run->ideas->ready, tag->waiting, tag->waiting_proposer, &ignored) < 0)
        candidate_free(&run->ideas->ready);
}

static void add_to_history(Run *run, const Experiment *experiment)
{
    static const TrialStatus statuses[] = {
        [STATUS_BASELINE] = TRIAL_BASELINE, [STATUS_KEEP] = TRIAL_KEPT,       [STATUS_DISCARD] = TRIAL_DISCARDED,
        [STATUS_CRASH] = TRIAL_CRASHED,     [STATUS_TIMEOUT] = TRIAL_CRASHED, [STATUS_EARLY_STOP] = TRIAL_STOPPED,
        [STATUS_MANUAL] = TRIAL_DISCARDED,
    };
    Source source = {0};
    Error err;
    if (repo_read_source(&source, run->repo, experiment->commit.hex, &err) < 0) {
        activity_say(&run->activity, "warning: the proposers will not know of exp%d: %s", experiment->number,
                     err.message);
        return;
    }
    Candidate proposed = {0};
    if (*experiment->proposal)
        candidate_parse(&proposed, experiment->proposal, experiment->proposer, &err);
    LossCurve curve;
    loss_curve_load(&curve, run->journal.dir, experiment->number, &err);
    const TrainingRecord *result = experiment_result(experiment);
    Trial trial = {
        .number = experiment->number,
        .status = statuses[experiment->status],
        .by_llm = *experiment->proposer && strcmp(experiment->proposer, PROPOSER_TUNER) != 0,
        .proposal = proposed.proposal,
        .note = (char *)experiment->notes,
        .val_bpb = result->val_bpb,
        .steps = (double)result->num_steps,
        .tokens_per_second = result->tokens_per_second,
        .memory_gb = result->peak_vram_mb / 1024,
        .params_millions = (double)experiment->size.params / 1e6,
        .curve = curve.brief,
    };
    history_add(&run->ideas->history, &trial, &source);
    candidate_free(&proposed);
    source_free(&source);
}

const History *ideas_history(Run *run)
{
    Ideas *ideas = run->ideas;
    while (!ideas->busy && ideas->rows_seen < run->journal.row_count) {
        const Experiment *experiment = run_experiment(run, run->journal.rows[ideas->rows_seen++]);
        bool failed_baseline = experiment->parent < 0 && experiment->status != STATUS_BASELINE;
        if (experiment->tag == run->tag && !failed_baseline)
            add_to_history(run, experiment);
        journal_forget_proposal(&run->journal, experiment->number);
    }
    if (!ideas->busy)
        history_refresh(&ideas->history, &run->journal, run_tag(run));
    return &ideas->history;
}

static size_t list_in_flight(Proposal **out, const Run *run)
{
    const Tag *tag = run_tag(run);
    size_t count = 0;
    for (int i = 0; i < tag->experiment_count; i++) {
        const Experiment *experiment = run_experiment(run, tag->experiments[i]);
        if (experiment->status != STATUS_OPEN)
            continue;
        Candidate candidate;
        Error ignored;
        if (candidate_parse(&candidate, experiment->proposal, "", &ignored) == 0) {
            *out = array_grow(*out, count, sizeof **out);
            (*out)[count++] = proposal_copy(&candidate.proposal);
        }
        candidate_free(&candidate);
    }
    return count;
}

static void *propose(void *context)
{
    Ideas *ideas = context;
    Request *request = &ideas->request;
    request->status = proposer_next(&request->offer, ideas->proposer, &request->situation, &request->error);
    ideas->done = true;
    return NULL;
}

static void request_free(Request *request)
{
    for (size_t i = 0; i < request->situation.in_flight_count; i++)
        proposal_free(&request->in_flight[i]);
    free(request->in_flight);
    buffer_free(&request->profile);
    vetter_free(&request->vetter);
    offer_free(&request->offer);
    *request = (Request){0};
}

int ideas_ask(Run *run, Error *err)
{
    Ideas *ideas = run->ideas;
    if (ideas->takes_turns && jobs_running(run) > 0)
        return 0;
    Request *request = &ideas->request;
    const Tag *tag = run_tag(run);
    const History *history = ideas_history(run);
    if (history->count == 0 || history->trials[history->best].number != tag->best)
        return fail(err, "the commit of exp%d, the best so far, is no longer in the repository", tag->best);

    char *profile = experiment_path(run->journal.dir, tag->best, PROFILE_FILE);
    Error absent;
    bool profiled = file_read(&request->profile, profile, 1 << 16, &absent) == 0;
    free(profile);
    size_t in_flight_count = list_in_flight(&request->in_flight, run);
    request->vetter = record_vetter(run, -1);
    request->vetter.cancel = &ideas->cancel;
    request->vetted.parent = tag->best;
    request->situation = (Situation){
        .history = history,
        .in_flight = request->in_flight,
        .in_flight_count = in_flight_count,
        .hardware = buffer_text(&ideas->hardware),
        .protocol = buffer_text(&ideas->protocol),
        .profile = profiled ? buffer_text(&request->profile) : NULL,
        .noise = review_noise(&run->journal, tag),
        .no_code = !run->can_confine && run->options.sandbox != SANDBOX_OFF,
    };
    ideas->done = false;
    int code = pthread_create(&ideas->thread, NULL, propose, ideas);
    if (code != 0)
        return fail(err, "cannot start the proposer's thread: %s", strerror(code));
    ideas->busy = true;
    ideas->asked_at = clock_now();
    return 0;
}

bool ideas_busy(const Run *run)
{
    return run->ideas->busy;
}

double ideas_waited_seconds(const Run *run)
{
    return run->ideas->busy ? clock_now() - run->ideas->asked_at : 0;
}

static void join(Ideas *ideas, bool cancel)
{
    ideas->cancel = cancel;
    pthread_join(ideas->thread, NULL);
    ideas->busy = false;
}

// Journals what has been spent since the last record, with the proposal that now waits.
static int record_spending(Run *run, int rejected, const char *proposal, const char *proposer, Error *err)
{
    Ideas *ideas = run->ideas;
    const Llm *llm = proposer_llm(ideas->proposer);
    LlmUsage total = llm ? llm_spent(llm) : ideas->spent_before;
    const LlmUsage *known = &ideas->journalled;
    if (total.requests <= known->requests && rejected == 0)
        return 0;
    Spend spend = {total.requests - known->requests, total.input_tokens - known->input_tokens,
                   total.output_tokens - known->output_tokens, fmax(total.dollars - known->dollars, 0)};
    if (journal_write(&run->journal, record_proposal(run->tag_name, spend, rejected, proposal, proposer), err) < 0)
        return -1;
    ideas->journalled = total;
    // One that stays behind does no harm, as it holds totals.
    Error ignored;
    path_remove(ideas->bill_path, &ignored);
    return 0;
}

static int record_request(Run *run, const Request *request, Error *err)
{
    Buffer proposal = {0};
    if (request->status == 0 && request->offer.by_llm)
        candidate_append_proposal(&proposal, &run->ideas->ready);
    int status =
        record_spending(run, request->rejected, buffer_text(&proposal), proposal.size ? ideas_model(run) : "", err);
    buffer_free(&proposal);
    return status;
}

int ideas_collect(Run *run, bool cancel, Error *err)
{
    Ideas *ideas = run->ideas;
    // The check at start-up, and what an earlier run was spending when it was killed.
    if (!ideas->busy)
        return record_spending(run, 0, run_tag(run)->waiting, run_tag(run)->waiting_proposer, err);
    if (!(ideas->done || cancel))
        return 0;
    join(ideas, cancel);
    adopt_default_cap(run);
    Request *request = &ideas->request;
    if (request->status == 0) {
        ideas->ready = request->vetted;
        ideas->ready.proposal = proposal_copy(&request->offer.proposal);
        ideas->ready.source = source_copy(&request->offer.source);
        ideas->ready.proposer = xstrdup(request->offer.by_llm ? ideas_model(run) : PROPOSER_TUNER);
    } else if (!cancel) {
        activity_say(&run->activity, "%s", request->error.message);
        run->ending = "nothing new is left to propose";
    }
    int status = record_request(run, request, err);
    request_free(request);
    return status < 0 ? -1 : 1;
}

Candidate *ideas_ready(const Run *run)
{
    return run->ideas->ready.proposer ? &run->ideas->ready : NULL;
}

void ideas_close(Run *run)
{
    Ideas *ideas = run->ideas;
    if (!ideas)
        return;
    if (ideas->busy)
        join(ideas, true);
    request_free(&ideas->request);
    candidate_free(&ideas->ready);
    history_free(&ideas->history);
    if (ideas->proposer)
        proposer_close(ideas->proposer);
    free(ideas->program_path);
    free(ideas->bill_path);
    buffer_free(&ideas->hardware);
    buffer_free(&ideas->protocol);
    free(ideas);
    run->ideas = NULL;
}
