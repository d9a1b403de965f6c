// gates[tokens, the weight's rows] = 2 sigmoid(from[first : first + the weight's columns] weight^T), in fp32.
#pragma once

#include "engine/walk.h"

typedef struct {
    int weight, from; // a parameter, and a node
    int first;
    bool raw; // no 2 sigmoid()
} GateSource;

// `count` may be ANY. The input has been checked.
int check_gates(const Checker *c, GateSource source, int count);
// How many of the input's channels, from the first on, reach to the last that is read.
int gates_channels(const Walk *w, GateSource source);

typedef struct {
    GateSource source;
    Buf values, gradient; // the second is [tokens, gates, parts], as GateArgs has it
    int parts;
} Gate;

// Both take up to MAX_GATES_AT_ONCE, from one node. The first sets their values.
void gates_forward(Walk *w, Gate *gates, int count);
// Adds to the gradients of the weights and of the node.
void gates_backward(Walk *w, const Gate *gates, int count);
