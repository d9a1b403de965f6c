// The built-in LLM's side of the tools (agent/tools/tools.h): it carries out calls, remembers which trainings are
// awaited, and turns their results into news. One thread uses it at a time. No call waits for a training.
#pragma once

#include "agent/tools/view.h"
#include "llm/llm.h"
#include "records/activity.h"

// In a tag's folder: the calls that were paid for and are not yet done. That it exists says that its model uses tools.
#define CALLS_FILE "calls.json"

extern const LlmTool toolbox_tools[];
extern const size_t toolbox_tool_count;

// Set the first two members and leave the rest 0; do not move it afterwards. Release with toolbox_close.
typedef struct {
    Bench bench;
    Activity *activity;
    int rows_seen;   // of the journal's, by the model
    Digest notebook; // the version that the model knows
    bool closing;    // no training may be asked for
    int queued;      // calls that have added to the queue
    // The rest is private.
    View view;
    bool opened;
    cJSON *awaited; // calls, each with the ids of its requests
    Words ids;      // of the call in hand
} Toolbox;
void toolbox_close(Toolbox *box);

// Whether the calls file is there, and is of this bench's model.
bool toolbox_was_used(const Toolbox *box);
void toolbox_forget(const Toolbox *box); // removes that file

// Comes first. The first time, with `replay`, it carries out what a kill left undone, and appends the answers.
int toolbox_open(Buffer *news, Toolbox *box, bool replay, Error *err);
// Fills in the result of each call. They are on disk before the first begins.
void toolbox_run(Toolbox *box, LlmCall *calls, size_t count);
bool toolbox_call_waits(const LlmCall *call);
bool toolbox_call_trains(const LlmCall *call);

// Appends what has been decided since the last time. True if any of it was asked for by the model.
bool toolbox_gather(Buffer *news, Toolbox *box);
// Appends the notebook if somebody else has changed it.
void toolbox_reread_notebook(Buffer *news, Toolbox *box);
// How many of the model's trainings wait or are under way, as of the last toolbox_gather.
int toolbox_load(const Toolbox *box);
int toolbox_count_queued(const Bench *bench); // those of them that are in the queue

// For toolbox.c, from dispatch.c. A call that has to wait fails, and leaves its requests in box->ids.
int toolbox_dispatch(Answer *out, Toolbox *box, const char *name, const cJSON *arguments, int parent, Error *err);
