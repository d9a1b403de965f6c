// While the thread is busy, it alone touches `request` and the proposer.
#include "agent/propose/ideas.h"

#include "agent/judge/review.h"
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
    bool no_code, computes_here;
    double max_dollars;

    LlmUsage journalled;
    LlmUsage spent;  // more than that until the next bill, or if a kill kept some from the journal
    bool just_asked; // the next bill is of the last request
    int rejected;    // by that request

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

static void read_spending(Ideas *ideas)
{
    const Llm *llm = proposer_llm(ideas->proposer);
    if (llm)
        ideas->spent = llm_spent(llm);
    if (llm && llm_paid(llm) && ideas->max_dollars == 0)
        ideas->max_dollars = LLM_DEFAULT_MAX_DOLLARS;
}

int ideas_open(Ideas **out, const IdeasOptions *chosen, Error *err)
{
    Ideas *ideas = *out = xcalloc(1, sizeof *ideas);
    ideas->activity = chosen->activity;
    ideas->no_code = chosen->no_code;
    ideas->max_dollars = chosen->max_dollars;
    hardware_describe(&ideas->hardware, chosen->hardware);
    protocol_describe(&ideas->protocol, chosen->protocol);
    buffer_printf(&ideas->protocol, ", vocabulary %d", chosen->vocab);
    ideas->program_path = lab_path("program.md");
    ideas->bill_path = tag_path(chosen->dir, chosen->tag, BILL_FILE);
    Spend spend = chosen->journalled;
    ideas->spent = ideas->journalled =
        (LlmUsage){spend.requests, spend.input_tokens, spend.output_tokens, spend.dollars};
    bill_file_merge(&ideas->spent, ideas->bill_path);

    ProposerOptions options = {
        .llm = chosen->llm,
        .llm_share = chosen->llm_share,
        .program_path = ideas->program_path,
        .seed = chosen->seed,
        .vet = vet,
        .say = say,
        .context = ideas,
    };
    options.llm.cancel = &ideas->cancel;
    options.llm.max_dollars = chosen->max_dollars;
    options.llm.spent = ideas->spent;
    options.llm.say = say;
    options.llm.keep_bill = keep_bill;
    options.llm.context = ideas;
    if (proposer_open(&ideas->proposer, &options, err) < 0)
        return -1;
    read_spending(ideas);
    const Llm *llm = proposer_llm(ideas->proposer);
    ideas->computes_here = llm && llm_runs_here(llm);
    return 0;
}

const char *ideas_model(const Ideas *ideas)
{
    return proposer_model(ideas->proposer);
}

bool ideas_compute_here(const Ideas *ideas)
{
    return ideas->computes_here;
}

double ideas_max_dollars(const Ideas *ideas)
{
    return ideas->max_dollars;
}

void ideas_resume(Ideas *ideas, const Tag *tag)
{
    Error ignored;
    if (*tag->waiting && candidate_parse(&ideas->ready, tag->waiting, tag->waiting_proposer, &ignored) < 0)
        candidate_free(&ideas->ready);
}

static size_t list_in_flight(Proposal **out, const Journal *journal, const Tag *tag)
{
    size_t count = 0;
    for (int i = 0; i < tag->experiment_count; i++) {
        const Experiment *experiment = &journal->experiments[tag->experiments[i]];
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

int ideas_ask(Ideas *ideas, const History *history, const Journal *journal, const Tag *tag, Vetter vetter, Error *err)
{
    Request *request = &ideas->request;
    char *profile = experiment_path(journal->dir, tag->best, PROFILE_FILE);
    Error absent;
    bool profiled = file_read(&request->profile, profile, 1 << 16, &absent) == 0;
    free(profile);
    size_t in_flight_count = list_in_flight(&request->in_flight, journal, tag);
    request->vetter = vetter;
    request->vetter.cancel = &ideas->cancel;
    request->vetted.parent = tag->best;
    request->situation = (Situation){
        .history = history,
        .in_flight = request->in_flight,
        .in_flight_count = in_flight_count,
        .hardware = buffer_text(&ideas->hardware),
        .protocol = buffer_text(&ideas->protocol),
        .profile = profiled ? buffer_text(&request->profile) : NULL,
        .noise = review_noise(journal, tag),
        .no_code = ideas->no_code,
    };
    ideas->done = false;
    int code = pthread_create(&ideas->thread, NULL, propose, ideas);
    if (code != 0)
        return fail(err, "cannot start the proposer's thread: %s", strerror(code));
    ideas->busy = true;
    ideas->asked_at = clock_now();
    return 0;
}

bool ideas_busy(const Ideas *ideas)
{
    return ideas->busy;
}

double ideas_waited_seconds(const Ideas *ideas)
{
    return ideas->busy ? clock_now() - ideas->asked_at : 0;
}

static void join(Ideas *ideas, bool cancel)
{
    ideas->cancel = cancel;
    pthread_join(ideas->thread, NULL);
    ideas->busy = false;
}

bool ideas_collect(Ideas *ideas, bool cancel)
{
    if (!ideas->busy || !(ideas->done || cancel))
        return false;
    join(ideas, cancel);
    read_spending(ideas);
    Request *request = &ideas->request;
    if (request->status == 0) {
        ideas->ready = request->vetted;
        ideas->ready.proposal = proposal_copy(&request->offer.proposal);
        ideas->ready.source = source_copy(&request->offer.source);
        ideas->ready.proposer = xstrdup(request->offer.by_llm ? ideas_model(ideas) : PROPOSER_TUNER);
    } else if (!cancel) {
        activity_say(ideas->activity, "%s", request->error.message);
    }
    ideas->just_asked = true;
    ideas->rejected = request->rejected;
    request_free(request);
    return true;
}

Candidate *ideas_ready(Ideas *ideas)
{
    return ideas->ready.proposer ? &ideas->ready : NULL;
}

cJSON *ideas_bill(Ideas *ideas, const Tag *tag)
{
    const LlmUsage *total = &ideas->spent, *known = &ideas->journalled;
    bool just_asked = ideas->just_asked;
    ideas->just_asked = false;
    if (ideas->busy || (total->requests <= known->requests && !(just_asked && ideas->rejected > 0)))
        return NULL;
    Spend spend = {total->requests - known->requests, total->input_tokens - known->input_tokens,
                   total->output_tokens - known->output_tokens, fmax(total->dollars - known->dollars, 0)};
    if (!just_asked) // the check at start-up, and what an earlier run was spending when it was killed
        return record_proposal(tag->name, spend, 0, tag->waiting, tag->waiting_proposer);
    Buffer proposal = {0};
    if (ideas->ready.proposer && strcmp(ideas->ready.proposer, PROPOSER_TUNER) != 0)
        candidate_append_proposal(&proposal, &ideas->ready);
    cJSON *record = record_proposal(tag->name, spend, ideas->rejected, buffer_text(&proposal),
                                    proposal.size ? ideas->ready.proposer : "");
    buffer_free(&proposal);
    return record;
}

void ideas_bill_recorded(Ideas *ideas)
{
    ideas->journalled = ideas->spent;
    Error ignored; // a file that stays behind does no harm, as it holds totals
    path_remove(ideas->bill_path, &ignored);
}

void ideas_close(Ideas *ideas)
{
    if (!ideas)
        return;
    if (ideas->busy)
        join(ideas, true);
    request_free(&ideas->request);
    candidate_free(&ideas->ready);

    proposer_close(ideas->proposer);
    free(ideas->program_path);
    free(ideas->bill_path);
    buffer_free(&ideas->hardware);
    buffer_free(&ideas->protocol);
    free(ideas);
}
