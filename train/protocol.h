// How an experiment is run and scored. It is the user's choice, and nothing in the source can change it.
#pragma once

#include "backends/hardware.h"
#include "base/process.h"
#include "data/dataset.h"

typedef struct {
    char dataset[128];
    double budget_seconds; // 0 if `steps` is given
    int64_t steps;         // 0 if the clock decides
    int seq;
    int64_t eval_tokens;
    int64_t seed;
    char backend[8]; // "cuda" or "cpu"
    int ranks;       // processes that train together; 0 for one on its own
    Split split;     // what is scored: SPLIT_VAL or SPLIT_HELDOUT
} Protocol;

// The published protocol on a card, and a small one on the CPU.
Protocol protocol_default(const Hardware *hardware);
// How many tokens a training may take on this hardware, with room for models that are faster than any preset.
int64_t protocol_tokens_wanted(const Protocol *protocol, const Hardware *hardware);
// Adds the options that make `autoresearch train` follow this protocol.
void protocol_add_options(Words *words, const Protocol *protocol);
// The caller releases the result.
cJSON *protocol_to_json(const Protocol *protocol);
int protocol_from_json(Protocol *out, const cJSON *json, Error *err);
// True if scores under the two may be compared: they agree in everything but the seed.
bool protocol_comparable(const Protocol *a, const Protocol *b);
// "sample, 300 s, seq 2048, 20971520 val tokens, seed 42, cuda"
void protocol_describe(Buffer *out, const Protocol *protocol);
