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
Buf gates_forward(Walk *w, GateSource source);
// Adds to the gradients of both. It is cheapest after a next_gradient of `from`.
void gates_backward(Walk *w, GateSource source, Buf gates, Buf dgates);
