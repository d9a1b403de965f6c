// Bits per byte on the first rows of a split. The rows, and so the score, do not depend on the micro-batch.
#pragma once

#include "data/loader.h"
#include "train/instance.h"
#include "train/protocol.h"

typedef struct {
    double bpb, bpb_exact; // with bytes as the original counts them, and truly
    double loss;           // mean nats of the scored tokens
    int64_t tokens;        // scored: special tokens are not
    int epoch;             // above 1 if a published split is shorter than what was asked for, and was repeated
} Score;

// Starts packing the protocol's rows. Call it early: they are then ready, and an empty split fails before training.
int evaluation_rows_open(Loader **out, const Dataset *dataset, const Protocol *protocol, int rows, Error *err);
// Scores protocol->eval_tokens, rounded up to whole rows, or all of a shorter split. The ranks of a team take turns at
// micro-batches, and all get the score. Nothing may be queued in the engine.
int evaluate(Score *out, const Instance *instance, Loader *rows, const Dataset *dataset, const Protocol *protocol,
             Error *err);
