#include "agent/propose/ideas.h"

#include "agent/judge/review.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "llm/bill_file.h"
#include "records/layout.h"
#include "records/records.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static int vet(void *context, const Source *source, Error *err)
{
    Ideas *ideas = context;
    int status = vetter_check(&ideas->found, &ideas->vetter, source, err);
    ideas->rejected += status < 0;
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

int ideas_open(Ideas *ideas, ProposerOptions options, Situation setting, char *bill_path, Error *err)
{
    *ideas = (Ideas){.max_dollars = options.llm.max_dollars, .activity = options.activity, .situation = setting};
    ideas->bill_path = bill_path;
    ideas->journalled = options.llm.spent;
    bill_file_merge(&options.llm.spent, bill_path);
    ideas->spent = options.llm.spent;
    options.vet = vet;
    options.llm.cancel = &ideas->cancel;
    options.llm.say = say;
    options.llm.keep_bill = keep_bill;
    options.context = options.llm.context = ideas;
    if (proposer_open(&ideas->proposer, &options, err) < 0)
        return -1;
    read_spending(ideas);
    const Llm *llm = proposer_llm(ideas->proposer);
    ideas->model = llm ? llm_model(llm) : "none";
    ideas->computes_here = llm && llm_runs_here(llm);
    return 0;
}

void ideas_resume(Ideas *ideas, const Tag *tag)
{
    Error none;
    ideas->ready.parent = -1;
    if (proposal_from_text(&ideas->ready.proposal, tag->waiting, &none) == 0)
        ideas->ready.proposer = xstrdup(tag->waiting_proposer);
}

static size_t list_in_flight(Proposal **out, const Journal *journal, const Tag *tag)
{
    size_t count = 0;
    for (int i = 0; i < tag->experiment_count; i++) {
        const Experiment *experiment = &journal->experiments[tag->experiments[i]];
        if (experiment->status != STATUS_OPEN)
            continue;
        Error ignored;
        *out = array_grow(*out, count, sizeof **out);
        count += proposal_from_text(&(*out)[count], experiment->proposal, &ignored) == 0;
    }
    return count;
}

static void *propose(void *context)
{
    Ideas *ideas = context;
    proposer_next(&ideas->found, ideas->proposer, &ideas->situation, &ideas->why_none);
    ideas->done = true;
    return NULL;
}

static void request_free(Ideas *ideas)
{
    while (ideas->situation.in_flight_count > 0)
        proposal_free(&ideas->in_flight[--ideas->situation.in_flight_count]);
    buffer_free(&ideas->profile);
    vetter_free(&ideas->vetter);
    candidate_free(&ideas->found);
}

int ideas_ask(Ideas *ideas, const History *history, const Journal *journal, const Tag *tag, Vetter vetter, Error *err)
{
    char *profile = experiment_path(journal->dir, tag->best, PROFILE_FILE);
    Error absent;
    bool profiled = file_read(&ideas->profile, profile, 1 << 16, &absent) == 0;
    free(profile);
    ideas->vetter = vetter;
    ideas->vetter.cancel = &ideas->cancel;
    ideas->found.parent = tag->best;
    Situation *situation = &ideas->situation;
    situation->history = history;
    situation->in_flight_count = list_in_flight(&ideas->in_flight, journal, tag);
    situation->in_flight = ideas->in_flight;
    situation->profile = profiled ? buffer_text(&ideas->profile) : NULL;
    situation->noise = review_noise(journal, tag);
    ideas->rejected = 0;
    ideas->done = false;
    int code = pthread_create(&ideas->thread, NULL, propose, ideas);
    if (code != 0)
        return fail(err, "cannot start the proposer's thread: %s", strerror(code));
    ideas->busy = true;
    ideas->asked_at = clock_now();
    return 0;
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
    if (ideas->found.proposer) {
        ideas->ready = ideas->found;
        ideas->found = (Candidate){0};
    } else if (!cancel) {
        activity_say(ideas->activity, "%s", ideas->why_none.message);
    }
    ideas->just_asked = true;
    request_free(ideas);
    return true;
}

cJSON *ideas_bill(Ideas *ideas, const Tag *tag)
{
    const LlmUsage *total = &ideas->spent, *known = &ideas->journalled;
    bool just_asked = ideas->just_asked;
    ideas->just_asked = false;
    if (ideas->busy || (total->requests <= known->requests && !(just_asked && ideas->rejected > 0)))
        return NULL;
    LlmUsage spend = {total->requests - known->requests, total->input_tokens - known->input_tokens,
                      total->output_tokens - known->output_tokens, fmax(total->dollars - known->dollars, 0)};
    if (!just_asked) // the check at start-up, and what an earlier run was spending when it was killed
        return record_proposal(tag->name, spend, 0, tag->waiting, tag->waiting_proposer);
    bool waits = ideas->ready.proposer && strcmp(ideas->ready.proposer, PROPOSER_TUNER) != 0;
    char *proposal = waits ? proposal_to_text(&ideas->ready.proposal) : NULL;
    cJSON *record = record_proposal(tag->name, spend, ideas->rejected, proposal, waits ? ideas->ready.proposer : NULL);
    free(proposal);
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
    if (ideas->busy)
        join(ideas, true);
    request_free(ideas);
    candidate_free(&ideas->ready);
    proposer_close(ideas->proposer);
    free(ideas->in_flight);
    free(ideas->bill_path);
}
