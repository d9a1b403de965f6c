// Where the loop gets its next experiment. The LLM and the tuner share the trials; a rejected proposal goes back
// to the LLM with the reason; while the LLM is absent, down or refusing, the tuner carries on alone.
#pragma once

#include "agent/history.h"
#include "llm/llm.h"

typedef struct {
    LlmOptions llm;
    double llm_share;         // of the trials, in (0, 1]; 0: the default
    const char *program_path; // reread before each request; the built-in brief stands in if it is missing
    uint64_t seed;
    // Both are called on the caller's thread. `vet` fails, with a message that the LLM can act on, if the source does
    // not compile, does not fit or repeats a plan. `say` gets one printable line for the user and the log.
    int (*vet)(void *context, const Source *candidate, Error *err);
    void (*say)(void *context, const char *line);
    void *context;
} ProposerOptions;

// Start as {0}; release with offer_free, also after a failure.
typedef struct {
    Proposal proposal;
    Source source; // best_source with the proposal applied: the last one that `vet` saw, and it passed
    bool by_llm;
} Offer;

typedef struct Proposer Proposer;

// Says who will propose. A bad key or model fails here; a service that is merely down does not.
// The options' texts must outlive the proposer.
int proposer_open(Proposer **out, const ProposerOptions *options, Error *err);
void proposer_close(Proposer *proposer);
const char *proposer_model(const Proposer *proposer); // "none" without an LLM
const Llm *proposer_llm(const Proposer *proposer);    // or NULL; not while proposer_next runs

// Blocks, so call it on a thread while the GPU trains. If the best changes meanwhile, proposal_apply moves the
// proposal onto it. Fails only if cancelled, or if neither LLM nor tuner has anything new that passes `vet`.
int proposer_next(Offer *out, Proposer *proposer, const Situation *situation, Error *err);
void offer_free(Offer *offer);
