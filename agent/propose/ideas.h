// The proposer on a thread of its own, so that the next experiment is ready when a training ends; the conversation
// of an LLM that uses tools; and their bill.
#pragma once

#include "agent/propose/proposer.h"

typedef struct {
    const char *model;  // "none" without an LLM
    bool computes_here; // the LLM runs on this machine
    double max_dollars; // the option's, or the default once the LLM is known to cost money
    bool busy;
    bool found_none;            // the last request gave neither a candidate nor a conversation
    Conversation *conversation; // or NULL. While there is one, requests go to the tuner
    Candidate ready;            // if it has a proposer. Whoever uses it frees it with candidate_free
    // The rest is private.
    Proposer *proposer;
    Activity *activity;
    Situation situation;
    Bench bench;
    size_t advised_best, advised_stage;
    char *bill_path;
    bool recovered; // `ready` is paid for, and not yet in the journal
    LlmUsage journalled;
    LlmUsage spent;  // more than that until the next bill, or if a kill kept some from the journal
    bool just_asked; // the next bill is of the last request
    int rejected;    // by that request
    double asked_at;
    pthread_t thread;
    atomic_bool cancel, done;
    // The request. While the thread is busy, it alone touches these, `rejected` and the proposer.
    Proposal *in_flight;
    Buffer profile;
    Vetter vetter;
    Candidate found;
    bool failed;
    Error why_none;
} Ideas;

// It sets the callbacks of `options`, whose llm.spent is what the journal knows of. `setting` has the hardware, the
// protocol and `no_code`. It takes over `bill_path`. Release it with ideas_close, also on failure; all zeros is fine.
int ideas_open(Ideas *ideas, ProposerOptions options, Situation setting, char *bill_path, Error *err);
void ideas_close(Ideas *ideas);

// Takes up a proposal that an earlier run paid for.
void ideas_resume(Ideas *ideas, const Tag *tag);
// Starts the proposer, which must not be busy or have a candidate ready. It takes over the vetter. Nothing may change
// the history while it is busy; the journal is read only now.
int ideas_ask(Ideas *ideas, const History *history, const Journal *journal, const Tag *tag, Vetter vetter, Error *err);
double ideas_waited_seconds(const Ideas *ideas); // since it was asked; 0 unless it is busy
// True if the thread has just finished, with a candidate ready unless it found none. With `cancel`, makes it finish,
// and the conversation too.
bool ideas_collect(Ideas *ideas, bool cancel);

// Begins a conversation if one may begin, and otherwise passes on what the history advises.
void ideas_converse(Ideas *ideas, const History *history, const Journal *journal, const Tag *tag);
bool ideas_in_turns(const Ideas *ideas); // there is a conversation, or one may begin
// Whether something that the LLM was paid for has yet to be trained.
bool ideas_paid_ahead(const Ideas *ideas);

// A record of what has been spent and rejected since the last, with the proposal that now waits; or NULL for none.
// Call ideas_bill_recorded once it is in the journal.
cJSON *ideas_bill(Ideas *ideas, const Tag *tag);
void ideas_bill_recorded(Ideas *ideas);
