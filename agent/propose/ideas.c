#include "agent/propose/ideas.h"

#include "agent/judge/review.h"
#include "agent/propose/prompt.h"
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
    if (ideas->conversation) {
        ideas->spent = conversation_spent(ideas->conversation);
        return;
    }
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
    ideas->bench = options.bench;
    ideas->computes_here = llm && llm_runs_here(llm);
    return 0;
}

static char *proposal_path(const Ideas *ideas)
{
    return tag_path(ideas->bench.dir, ideas->bench.tag, PROPOSAL_FILE);
}

static void remove_proposal_file(const Ideas *ideas)
{
    char *path = proposal_path(ideas);
    path_remove(path, &(Error){0});
    free(path);
}

void ideas_resume(Ideas *ideas, const Tag *tag)
{
    Error none;
    ideas->ready.parent = -1;
    if (proposal_from_text(&ideas->ready.proposal, tag->waiting, &none) == 0) {
        ideas->ready.proposer = xstrdup(tag->waiting_proposer);
        remove_proposal_file(ideas);
        return;
    }
    char *path = proposal_path(ideas);
    cJSON *kept = NULL;
    if (json_load(&kept, path, 16 << 20, &none) == 0 &&
        proposal_from_text(&ideas->ready.proposal, json_string(kept, "proposal", ""), &none) == 0) {
        ideas->ready.proposer = xstrdup(json_string(kept, "proposer", ""));
        ideas->recovered = true;
    }
    cJSON_Delete(kept);
    free(path);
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
    ideas->failed = proposer_next(&ideas->found, ideas->proposer, &ideas->situation, &ideas->why_none) < 0;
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

static void describe(Ideas *ideas, const History *history, const Journal *journal, const Tag *tag)
{
    char *profile = experiment_path(journal->dir, tag->best, PROFILE_FILE);
    Error absent;
    bool profiled = file_read(&ideas->profile, profile, 1 << 16, &absent) == 0;
    free(profile);
    Situation *situation = &ideas->situation;
    situation->history = history;
    situation->in_flight_count = list_in_flight(&ideas->in_flight, journal, tag);
    situation->in_flight = ideas->in_flight;
    situation->profile = profiled ? buffer_text(&ideas->profile) : NULL;
    situation->noise = review_noise(journal, tag);
    if (!ideas->conversation) {
        ideas->advised_best = history->best;
        ideas->advised_stage = advice_stage(history);
    }
}

void ideas_converse(Ideas *ideas, const History *history, const Journal *journal, const Tag *tag)
{
    if (proposer_may_converse(ideas->proposer)) {
        describe(ideas, history, journal, tag);
        proposer_converse(ideas->proposer, &ideas->situation);
        ideas->conversation = proposer_conversation(ideas->proposer);
        request_free(ideas);
    } else if (ideas->conversation &&
               (history->best != ideas->advised_best || advice_stage(history) != ideas->advised_stage)) {
        ideas->advised_best = history->best;
        ideas->advised_stage = advice_stage(history);
        Buffer advice = {0};
        advice_append(&advice, history, review_noise(journal, tag), ideas->situation.no_code);
        conversation_advise(ideas->conversation, buffer_text(&advice));
        buffer_free(&advice);
    }
}

bool ideas_in_turns(const Ideas *ideas)
{
    return ideas->conversation || (ideas->proposer && !ideas->busy && proposer_may_converse(ideas->proposer));
}

bool ideas_paid_ahead(const Ideas *ideas)
{
    Bench bench = ideas->bench;
    bench.proposer = ideas->model;
    return ideas->ready.proposer || ideas_in_turns(ideas) || (ideas->proposer && toolbox_count_queued(&bench) > 0);
}

int ideas_ask(Ideas *ideas, const History *history, const Journal *journal, const Tag *tag, Vetter vetter, Error *err)
{
    describe(ideas, history, journal, tag);
    ideas->vetter = vetter;
    ideas->vetter.cancel = &ideas->cancel;
    ideas->found.parent = tag->best;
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

static void collect_candidate(Ideas *ideas, bool cancel)
{
    pthread_join(ideas->thread, NULL);
    ideas->busy = false;
    ideas->conversation = proposer_conversation(ideas->proposer);
    ideas->found_none = ideas->failed;
    if (ideas->found.proposer) {
        ideas->ready = ideas->found;
        ideas->found = (Candidate){0};
    } else if (ideas->failed && !cancel) {
        activity_say(ideas->activity, "%s", ideas->why_none.message);
    }
    ideas->just_asked = true;
    request_free(ideas);
}

bool ideas_collect(Ideas *ideas, bool cancel)
{
    bool finished = ideas->busy && (ideas->done || cancel), spends = finished || ideas->conversation;
    ideas->cancel = cancel;
    if (finished)
        collect_candidate(ideas, cancel);
    if (ideas->conversation && !ideas->busy && (cancel || conversation_is_over(ideas->conversation))) {
        proposer_end_conversation(ideas->proposer);
        ideas->conversation = NULL;
    }
    if (spends)
        read_spending(ideas);
    return finished;
}

cJSON *ideas_bill(Ideas *ideas, const Tag *tag)
{
    const LlmUsage *total = &ideas->spent, *known = &ideas->journalled;
    bool just_asked = ideas->just_asked || ideas->recovered;
    ideas->just_asked = false;
    if (ideas->busy ||
        (total->requests <= known->requests && !(just_asked && ideas->rejected > 0) && !ideas->recovered))
        return NULL;
    LlmUsage spend = {total->requests - known->requests, total->input_tokens - known->input_tokens,
                      total->output_tokens - known->output_tokens, fmax(total->dollars - known->dollars, 0)};
    if (!just_asked) // a conversation, the check at start-up, and what an earlier run was spending when it was killed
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
    ideas->recovered = false;
    remove_proposal_file(ideas);
    // A file that stays behind does no harm, as it holds totals. A conversation may have its next request in it.
    if (!ideas->conversation)
        path_remove(ideas->bill_path, &(Error){0});
}

void ideas_close(Ideas *ideas)
{
    ideas_collect(ideas, true);
    request_free(ideas);
    candidate_free(&ideas->ready);
    proposer_close(ideas->proposer);
    free(ideas->in_flight);
    free(ideas->bill_path);
}
