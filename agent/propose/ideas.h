// The proposer on a thread of its own, so that the next experiment is ready when a training ends, and its bill.
#pragma once

#include "agent/candidate.h"
#include "agent/history.h"
#include "llm/llm.h"
#include "records/activity.h"

// What it points to must outlive the Ideas.
typedef struct {
    LlmOptions llm;
    double llm_share, max_dollars;
    uint64_t seed;
    const Hardware *hardware;
    const Protocol *protocol;
    int vocab;
    bool no_code;          // code cannot be confined here, so only values may change
    const char *dir, *tag; // the dataset's folder, and the tag's name
    Spend journalled;
    Activity *activity;
} IdeasOptions;

typedef struct Ideas Ideas;

// Release *out with ideas_close, also on failure.
int ideas_open(Ideas **out, const IdeasOptions *chosen, Error *err);
void ideas_close(Ideas *ideas);
const char *ideas_model(const Ideas *ideas);  // "none" without an LLM
bool ideas_compute_here(const Ideas *ideas);  // the LLM runs on this machine
double ideas_max_dollars(const Ideas *ideas); // the option's, or the default once the LLM is known to cost money

// Takes up a proposal that an earlier run paid for.
void ideas_resume(Ideas *ideas, const Tag *tag);
// Starts the proposer, which must not be busy or have a candidate ready. It takes over the vetter. Nothing may change
// the history while it is busy; the journal is read only now.
int ideas_ask(Ideas *ideas, const History *history, const Journal *journal, const Tag *tag, Vetter vetter, Error *err);
bool ideas_busy(const Ideas *ideas);
double ideas_waited_seconds(const Ideas *ideas); // since it was asked; 0 unless it is busy
// True if the thread has just finished, with a candidate ready unless it found none. With `cancel`, makes it finish.
bool ideas_collect(Ideas *ideas, bool cancel);
// The candidate that is ready, or NULL. Whoever uses it frees it with candidate_free.
Candidate *ideas_ready(Ideas *ideas);

// A record of what has been spent and rejected since the last, with the proposal that now waits; or NULL for none.
// Call ideas_bill_recorded once it is in the journal.
cJSON *ideas_bill(Ideas *ideas, const Tag *tag);
void ideas_bill_recorded(Ideas *ideas);
