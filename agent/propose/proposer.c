#include "agent/propose/proposer.h"

#include "agent/propose/prompt.h"
#include "agent/tune/tuner.h"
#include "base/charset.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum {
    OPENING_TRIALS = 6,    // are all the LLM's: the tuner has nothing to learn from yet
    ASKS_PER_TRIAL = 3,    // a proposal and two repairs
    MOST_REFUSALS = 3,     // in a row
    MOST_BARREN_TURNS = 3, // in a row, before the LLM gets a rest
    TUNER_TRIES = 40,
    REJECTIONS_SHOWN = 5,
    SMALLEST_HISTORY_BYTES = 1024,
    PROGRAM_MAX_BYTES = 128 * 1024,
};
static const double DEFAULT_LLM_SHARE = 0.5;

struct Proposer {
    ProposerOptions options;
    Llm *llm;       // NULL if there is none
    bool dismissed; // the LLM is not asked again in this run
    double rest_until, rest_seconds;
    int refusals, barren_turns;
    size_t history_bytes;
    bool warned_of_cut;
    char *program_path;
    Buffer program;
    char *rejections[REJECTIONS_SHOWN]; // lines, the oldest first
    Buffer refused_pairs; // the titles of combinations that could not be trained on the best trial `pairs_best`
    size_t pairs_best;
    uint64_t calls;
};

static bool cancelled(const Proposer *proposer)
{
    return proposer->options.llm.cancel && atomic_load(proposer->options.llm.cancel);
}

// Moves `proposal` into the candidate if it is fit to train.
static int admit(Candidate *out, Proposal *proposal, const char *author, const Proposer *proposer,
                 const Situation *situation, Error *err)
{
    const Source *best = &situation->history->best_source;
    Source source = {0};
    Settings settings = {0};
    int status = proposal_apply(&source, best, proposal, err);
    if (status == 0 && situation->no_code && !source_same_code(best, &source))
        status = fail(err, "this machine cannot confine code, so only `set` may be used (--no-sandbox lifts that)");
    if (status == 0)
        status = source_settings(&settings, &source, err);
    settings_free(&settings);
    if (status < 0 || proposer->options.vet(proposer->options.context, &source, err) < 0) {
        source_free(&source);
        return -1;
    }
    out->proposal = *proposal;
    out->proposer = xstrdup(author);
    out->source = source;
    *proposal = (Proposal){0};
    return 0;
}

// ---- The tuner's turn ----

static int ask_tuner(Candidate *out, Proposer *proposer, const Situation *situation, Error *err)
{
    enum { COMBINATION_TRIES = 3 };
    const History *history = situation->history;
    Random random = {proposer->options.seed};
    random.state = random_next(&random) ^ ((history->count << 32) + proposer->calls);
    Buffer *refused = &proposer->refused_pairs;
    if (proposer->pairs_best != history->best)
        buffer_resize(refused, 0);
    proposer->pairs_best = history->best;
    for (int attempt = 0; attempt < TUNER_TRIES; attempt++) {
        if (cancelled(proposer))
            return fail(err, "cancelled");
        Proposal proposal = {0};
        bool combined = attempt < COMBINATION_TRIES && (tuner_retune(&proposal, situation, buffer_text(refused)) ||
                                                        tuner_combine(&proposal, situation, buffer_text(refused)));
        if (!combined && tuner_suggest(&proposal, situation, attempt, &random, err) < 0)
            return -1;
        int status = admit(out, &proposal, PROPOSER_TUNER, proposer, situation, err);
        if (status < 0 && combined)
            buffer_printf(refused, "%.*s:", (int)strcspn(proposal.description, ":"), proposal.description);
        proposal_free(&proposal);
        if (status == 0)
            return 0;
    }
    return fail_within(
        err, "the tuner found nothing new in %d tries; widen the ranges in " SOURCE_CONFIG_PATH ". The last try",
        TUNER_TRIES);
}

// ---- The LLM's turn ----

static void dismiss(Proposer *proposer, const char *reason)
{
    proposer->dismissed = true;
    activity_say(proposer->options.activity,
                 "%s will not be asked again in this run, and the tuner carries on alone: %s", llm_model(proposer->llm),
                 reason);
}

static void rest(Proposer *proposer, double at_least_seconds, const char *reason)
{
    double seconds = llm_next_rest(&proposer->rest_seconds, at_least_seconds);
    proposer->rest_until = clock_now() + seconds;
    activity_say(proposer->options.activity,
                 "The LLM is unavailable, so the tuner carries on, and it is tried again in %.0f s: %s", seconds,
                 reason);
}

// The lab's program.md, before each request; the built-in brief stands in if it is missing. On failure the brief stays
// as it was, since an editor may be halfway through saving it.
static int read_program(Proposer *proposer, Error *err)
{
    const char *path = proposer->program_path;
    if (!path_exists(path))
        return 0;
    Buffer text = {0}, utf8 = {0};
    int status = file_read(&text, path, PROGRAM_MAX_BYTES, err);
    if (status == 0 && charset_read(&utf8, text.data, text.size, err) < 0)
        status = fail_within(err, "%s", path);
    if (status == 0) {
        buffer_resize(&proposer->program, 0);
        buffer_puts(&proposer->program, buffer_text(&utf8));
    }
    buffer_free(&utf8);
    buffer_free(&text);
    return status;
}

static void note_rejection(Proposer *proposer, const char *description, const char *reason)
{
    enum { DESCRIPTION_BYTES = 100, REASON_BYTES = 300 };
    Buffer line = {0};
    text_append_clipped(&line, description ? description : "an unreadable reply", DESCRIPTION_BYTES);
    buffer_puts(&line, ": ");
    text_append_clipped(&line, reason, REASON_BYTES);
    activity_say(proposer->options.activity, "Rejected before training: %s", line.data);
    free(proposer->rejections[0]);
    memmove(proposer->rejections, proposer->rejections + 1, (REJECTIONS_SHOWN - 1) * sizeof(char *));
    proposer->rejections[REJECTIONS_SHOWN - 1] = buffer_take(&line);
}

// One trial's exchange with the LLM.
typedef struct {
    Buffer system, earlier_rejections, repairs;
    char *wish; // outlives a proposal that was rejected
    int asks;
} Conversation;

static int send_prompt(LlmReply *reply, Proposer *proposer, const Conversation *turn, const Situation *situation,
                       Error *err)
{
    Buffer user = {0};
    prompt_user(&user, situation, proposer->history_bytes, buffer_text(&turn->earlier_rejections));
    buffer_puts(&user, buffer_text(&turn->repairs));
    int status = llm_ask(reply, proposer->llm, &(LlmRequest){turn->system.data, user.data, proposal_schema}, err);
    buffer_free(&user);
    if (reply->prompt_cut && proposer->history_bytes > SMALLEST_HISTORY_BYTES)
        proposer->history_bytes /= 2;
    if (reply->prompt_cut && !proposer->warned_of_cut) {
        proposer->warned_of_cut = true;
        activity_say(proposer->options.activity,
                     "The server counted only %lld tokens, so it has probably cut the prompt; give it a context of "
                     "32768 (OLLAMA_CONTEXT_LENGTH)",
                     (long long)reply->usage.input_tokens);
    }
    return status;
}

static void take_reply(Candidate *out, Proposer *proposer, Conversation *turn, const Situation *situation,
                       const char *reply)
{
    Proposal proposal = {0};
    Error err;
    turn->asks++;
    proposer->refusals = 0;
    int status = proposal_parse(&proposal, reply, &err);
    if (status == 0 && *proposal.wish) {
        free(turn->wish);
        turn->wish = xstrdup(proposal.wish);
    }
    if (status < 0 || admit(out, &proposal, llm_model(proposer->llm), proposer, situation, &err) < 0) {
        note_rejection(proposer, proposal.description, err.message);
        prompt_repair(&turn->repairs, reply, err.message);
    }
    proposal_free(&proposal);
}

static bool shorten_prompt(Proposer *proposer, Conversation *turn, const char *reason)
{
    if (turn->repairs.size) {
        buffer_resize(&turn->repairs, 0);
        return true;
    }
    if (proposer->history_bytes <= SMALLEST_HISTORY_BYTES) {
        char *advice = xformat("%s; it needs a context of 16384 tokens or more, or a lower --reply-tokens", reason);
        dismiss(proposer, advice);
        free(advice);
        return false;
    }
    proposer->history_bytes /= 2;
    activity_say(proposer->options.activity,
                 "The prompt does not fit the model's context; the history is now held to %zu bytes",
                 proposer->history_bytes);
    return true;
}

// True if the turn goes on.
static bool handle_failure(Proposer *proposer, Conversation *turn, const LlmReply *reply, const char *reason)
{
    switch (reply->outcome) {
    case LLM_TOO_LONG:
        return shorten_prompt(proposer, turn, reason);
    case LLM_CUT_OFF:
        turn->asks++;
        note_rejection(proposer, NULL, reason);
        prompt_repair(&turn->repairs, "", "The reply ran past the limit on its length. Make it shorter.");
        return true;
    case LLM_REFUSED:
        activity_say(proposer->options.activity, "%s %s", llm_model(proposer->llm), reason);
        if (++proposer->refusals >= MOST_REFUSALS)
            dismiss(proposer, "it refused several requests in a row");
        return false;
    case LLM_OUTAGE:
        rest(proposer, reply->retry_after, reason);
        return false;
    case LLM_LASTING:
        dismiss(proposer, reason);
        return false;
    case LLM_CAPPED:
        proposer->dismissed = true;
        activity_say(proposer->options.activity, "%s is asked no more: %s", llm_model(proposer->llm), reason);
        return false;
    default:
        return false;
    }
}

static void converse(Candidate *out, Proposer *proposer, Conversation *turn, const Situation *situation)
{
    LlmReply reply = {0};
    Error err;
    while (!out->proposer && turn->asks < ASKS_PER_TRIAL) {
        if (send_prompt(&reply, proposer, turn, situation, &err) == 0)
            take_reply(out, proposer, turn, situation, buffer_text(&reply.text));
        else if (!handle_failure(proposer, turn, &reply, err.message))
            break;
    }
    llm_reply_free(&reply);
}

// The candidate has a proposer if it got a proposal. Returns the LLM's wish for the caller to free, or NULL.
static char *ask_llm(Candidate *out, Proposer *proposer, const Situation *situation)
{
    Conversation turn = {0};
    Error err;
    if (read_program(proposer, &err) < 0)
        activity_say(proposer->options.activity, "The brief stays as it was: %s", err.message);
    prompt_system(&turn.system, buffer_text(&proposer->program));
    for (int i = 0; i < REJECTIONS_SHOWN; i++)
        if (proposer->rejections[i])
            buffer_printf(&turn.earlier_rejections, "%s\n", proposer->rejections[i]);
    converse(out, proposer, &turn, situation);

    if (out->proposer) {
        proposer->barren_turns = 0;
        proposer->rest_seconds = 0;
    } else if (turn.asks == ASKS_PER_TRIAL && ++proposer->barren_turns >= MOST_BARREN_TURNS) {
        rest(proposer, 0, "its last replies were all rejected");
    } else if (turn.asks == ASKS_PER_TRIAL) {
        activity_say(proposer->options.activity,
                     "The LLM gave nothing usable in %d replies, so the tuner takes this trial", ASKS_PER_TRIAL);
    }
    buffer_free(&turn.system);
    buffer_free(&turn.earlier_rejections);
    buffer_free(&turn.repairs);
    return turn.wish;
}

// ---- Taking turns ----

static bool is_llm_turn(const Proposer *proposer, const Situation *situation)
{
    double trial = (double)(situation->history->count + situation->in_flight_count);
    double share = proposer->options.llm_share > 0 ? proposer->options.llm_share : DEFAULT_LLM_SHARE;
    return trial <= OPENING_TRIALS || floor(trial * share) > floor((trial - 1) * share);
}

int proposer_next(Candidate *out, Proposer *proposer, const Situation *situation, Error *err)
{
    assert(situation->history->best_source.config);
    proposer->calls++;
    bool available = proposer->llm && !proposer->dismissed && clock_now() >= proposer->rest_until;
    bool llm_first = available && is_llm_turn(proposer, situation);

    char *wish = llm_first ? ask_llm(out, proposer, situation) : NULL;
    int status = out->proposer ? 0 : ask_tuner(out, proposer, situation, err);
    if (status < 0 && available && !llm_first) {
        wish = ask_llm(out, proposer, situation);
        status = out->proposer ? 0 : -1;
    }
    if (status == 0 && wish)
        proposal_set_wish(&out->proposal, wish);
    free(wish);
    return status;
}

static int greet_llm(Proposer *proposer, Error *err)
{
    if (read_program(proposer, err) < 0)
        return -1;
    LlmReply reply = {0};
    int status = llm_check(&reply, proposer->llm, err);
    if (status == 0) {
        activity_say(proposer->options.activity, "Proposals come from %s at %s%s", llm_model(proposer->llm),
                     llm_host(proposer->llm), proposer->options.llm_share < 1 ? ", in turn with the tuner" : "");
    } else if (reply.outcome == LLM_OUTAGE) {
        activity_say(proposer->options.activity,
                     "The LLM is unavailable, so key and model are unchecked; the tuner proposes until it answers: %s",
                     err->message);
        status = 0;
    }
    if (status == 0)
        llm_say_cap(proposer->llm);
    llm_reply_free(&reply);
    return status;
}

int proposer_open(Proposer **out, const ProposerOptions *options, Error *err)
{
    Proposer *proposer = xmalloc(sizeof *proposer);
    *proposer =
        (Proposer){.options = *options, .history_bytes = PROMPT_HISTORY_BYTES, .program_path = lab_path("program.md")};
    buffer_puts(&proposer->program, program_text);
    if (llm_open(&proposer->llm, &options->llm, err) < 0 || (proposer->llm && greet_llm(proposer, err) < 0)) {
        proposer_close(proposer);
        return -1;
    }
    if (!proposer->llm)
        activity_say(
            proposer->options.activity, "No LLM is %s, so the tuner searches the ranges in " SOURCE_CONFIG_PATH "%s",
            options->llm.service ? "used" : "configured",
            options->llm.service ? "" : ". For one, run `autoresearch key set`, or give --model and --base-url");
    *out = proposer;
    return 0;
}

void proposer_close(Proposer *proposer)
{
    if (!proposer)
        return;
    for (int i = 0; i < REJECTIONS_SHOWN; i++)
        free(proposer->rejections[i]);
    buffer_free(&proposer->program);
    buffer_free(&proposer->refused_pairs);
    llm_close(proposer->llm);
    free(proposer->program_path);
    free(proposer);
}

const Llm *proposer_llm(const Proposer *proposer)
{
    return proposer->llm;
}
