// Choosing among algorithms to run a shape by timing them, and remembering the choice for this card, driver and
// kernels. The cache is only a saving: if it is missing, stale or cannot be written, shapes are timed again.
#pragma once

#include "backends/cuda/common/context.h"

typedef struct Tuning Tuning;

Tuning *tuning_open(const char *card, int sms);
void tuning_close(Tuning *tuning);

// Gives the fastest of `count` algorithms, which is the remembered one if there is one. Otherwise they are timed if the
// backend is rehearsing, and algorithm 0 is used if not. A deterministic backend always takes algorithm 0.
typedef void RunAlgorithm(Cuda *cuda, const void *context, int algorithm);
int tuning_choose(Cuda *cuda, const char *key, int count, RunAlgorithm *run, const void *context);
