// Where the loop gets its next experiment. An LLM that calls tools gets a conversation, which fills the tag's queue by
// itself. Any other shares the trials with the tuner, by single proposals, and one that is rejected goes back with the
// reason. While the LLM is absent, down or refusing, the tuner carries on alone.
#pragma once

#include "agent/candidate.h"
#include "agent/history.h"
#include "agent/propose/conversation.h"

typedef struct {
    LlmOptions llm;
    double llm_share; // of the trials, in (0, 1]; 0: the default
    uint64_t seed;
    Activity *activity;
    // Called on the caller's thread. It fails, with a message that the LLM can act on, if the source does not compile,
    // does not fit or repeats a plan.
    int (*vet)(void *context, const Source *candidate, Error *err);
    void *context;
    Bench bench; // the folder, the tag and how to compile
    int slots;
} ProposerOptions;

// In a tag's folder: a single proposal, from when it arrives until the journal has it.
#define PROPOSAL_FILE "proposal.json"

typedef struct Proposer Proposer;

// Says who will propose. A bad key or model fails here; a service that is merely down does not.
// The options' texts must outlive the proposer.
int proposer_open(Proposer **out, const ProposerOptions *options, Error *err);
void proposer_close(Proposer *proposer);
const Llm *proposer_llm(const Proposer *proposer); // or NULL; not while proposer_next or a conversation runs

// Blocks, so call it on a thread while the GPU trains. If the best changes meanwhile, proposal_apply moves the
// proposal onto it. Fails only if cancelled, or if neither LLM nor tuner has anything new that passes `vet`.
// It sets the proposal, the proposer and the source of *out, which must have none; `vet` may fill in the rest.
// It succeeds with no candidate if the LLM has begun a conversation instead.
int proposer_next(Candidate *out, Proposer *proposer, const Situation *situation, Error *err);

// None of these may be called while proposer_next runs.
Conversation *proposer_conversation(const Proposer *proposer); // or NULL
bool proposer_may_converse(const Proposer *proposer);          // the LLM is known to use tools, and is free to begin
void proposer_converse(Proposer *proposer, const Situation *situation);
// Joins the conversation, and draws the lesson of how it ended.
void proposer_end_conversation(Proposer *proposer);
