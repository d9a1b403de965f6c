// One conversation of an LLM that uses tools, on a thread of its own. It only grows, and ends when it has grown enough.
// Until it is joined, it alone touches the client and the toolbox.
#pragma once

#include "agent/propose/toolbox.h"

typedef struct {
    Llm *llm;
    Toolbox *box;
    int slots;                            // it is not asked while it has more trainings waiting or under way than this
    size_t most_bytes;                    // that it may grow by
    const char *system, *opening, *brief; // `brief` is the program.md that `system` holds. They are copied
} ConversationOptions;

typedef struct {
    LlmOutcome outcome; // of the last request; LLM_OK if it ended for another reason
    Error why;
    double retry_after;
    bool barren; // it ended as the model was getting nothing done
    int queued;  // calls that added to the queue
    size_t turns, grown_bytes;
} ConversationEnd;

typedef struct Conversation Conversation;

// `first` may be NULL. Otherwise it is the reply to the opening, and is taken over.
int conversation_start(Conversation **out, const ConversationOptions *options, LlmTurn *first, Error *err);
bool conversation_is_over(const Conversation *talk);
// Waits for the thread, which the client's `cancel` hastens, and releases the conversation.
ConversationEnd conversation_join(Conversation *talk);

// Each turn needs leave, which can be taken back until it is used. False if a turn is under way.
bool conversation_allow(Conversation *talk, bool allowed);
// For the next turn, in place of any advice that has not been passed on.
void conversation_advise(Conversation *talk, const char *advice);
// It gets its last results and a few turns for the notebook, and ends.
void conversation_wind_down(Conversation *talk);
LlmUsage conversation_spent(Conversation *talk); // as llm_spent, after the last whole request
