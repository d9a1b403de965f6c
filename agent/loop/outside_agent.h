// The program of `run --agent`, which does research through the commands. It runs with the user's rights, and with all
// that it starts in its process group it ends with the run, also after kill -9.
#pragma once

#include "base/process.h"
#include "records/tag_store.h"

// In its environment. With the first, a command only ever joins the run, and never trains by itself.
#define AGENT_TAG_VARIABLE "AUTORESEARCH_AGENT_TAG"

// All zeros stands for none.
typedef struct {
    bool has_asked; // set it whenever a request is served, which shows that the program works
    bool running;
    // The rest is private.
    const char *command;
    TagStore *store;
    int most_restarts, fruitless; // stops in a row with nothing asked for
    double next_start;
    Process process;
    int lifeline[2]; // a pipe that closes when this process ends
} OutsideAgent;

// `command` may be NULL. What it is given must outlive it.
void outside_agent_open(OutsideAgent *out, const char *command, int most_restarts, TagStore *store);
bool outside_agent_is_on(const OutsideAgent *agent); // it has not been given up or closed
// Moves what it has printed to its log. Call it often.
void outside_agent_listen(OutsideAgent *agent);
// Notes that it has stopped, and starts it when that is due. Returns true if it just did.
bool outside_agent_tend(OutsideAgent *agent, bool may_start);
// Asks it to end, and soon kills it.
void outside_agent_close(OutsideAgent *agent);
