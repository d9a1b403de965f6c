// Where the loop gets its next experiment. The LLM and the tuner share the trials; a rejected proposal goes back
// to the LLM with the reason; while the LLM is absent, down or refusing, the tuner carries on alone.
#pragma once

#include "agent/candidate.h"
#include "agent/history.h"
#include "llm/llm.h"

typedef struct {
    LlmOptions llm;
    double llm_share; // of the trials, in (0, 1]; 0: the default
    uint64_t seed;
    Activity *activity;
    // Called on the caller's thread. It fails, with a message that the LLM can act on, if the source does not compile,
    // does not fit or repeats a plan.
    int (*vet)(void *context, const Source *candidate, Error *err);
    void *context;
} ProposerOptions;

typedef struct Proposer Proposer;

// Says who will propose. A bad key or model fails here; a service that is merely down does not.
// The options' texts must outlive the proposer.
int proposer_open(Proposer **out, const ProposerOptions *options, Error *err);
void proposer_close(Proposer *proposer);
const Llm *proposer_llm(const Proposer *proposer); // or NULL; not while proposer_next runs

// Blocks, so call it on a thread while the GPU trains. If the best changes meanwhile, proposal_apply moves the
// proposal onto it. Fails only if cancelled, or if neither LLM nor tuner has anything new that passes `vet`.
// It sets the proposal, the proposer and the source of *out, which must have none; `vet` may fill in the rest.
int proposer_next(Candidate *out, Proposer *proposer, const Situation *situation, Error *err);
