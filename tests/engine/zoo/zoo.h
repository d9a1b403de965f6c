// Small models for the engine's tests. Each file of this folder adds those of one family, and its steps for the random
// models. Weights are random, since zeros would hide most gradients.
#pragma once

#include "base/memory.h"
#include "base/random.h"
#include "plan/dsl/ops.h"

// x is the embedding, whose gradient shows whether an op's dx is right. The result goes to the head.
typedef Tensor ZooBody(Model *m, Tensor x);
// Earlier tensors of one width, which the result must have too. It must read x. `maybe` may be none.
typedef struct {
    Tensor x, y, maybe;
} StepInputs;
typedef Tensor ZooStep(Model *m, StepInputs in);

void zoo_add_model(const char *name, ZooBody *body, bool listed);
void zoo_add_step(ZooStep *step, int weight);
#define ZOO_AT_START(function, call)                              \
    __attribute__((constructor)) static void add_##function(void) \
    {                                                             \
        call;                                                     \
    }
// A model gets the tests of gradients, of causality and on the card. A special one is only made when asked for by name.
#define ZOO_MODEL(name, body) ZOO_AT_START(body, zoo_add_model(name, body, true))
#define ZOO_SPECIAL(name, body) ZOO_AT_START(body, zoo_add_model(name, body, false))
#define ZOO_STEP(step, weight) ZOO_AT_START(step, zoo_add_step(step, weight))

// A model may change the last two.
extern Group adam, matrices, rows;
extern Training run;
extern HeadLoss head;

extern Random chance;
int below(int bound); // at random

Weights spread(int inputs);
Weights around_one(void);
Param ngrams(Model *m, const char *name, int order, int count, int width);
Attention heads(Tensor x, int count, int kv_heads, int head_dim);
Mlp hidden(Tensor x, int width);
Tensor project(Model *m, const char *name, Tensor x, int width);
ZooBody with_linear, with_ngrams;
ZooStep random_wiring;
