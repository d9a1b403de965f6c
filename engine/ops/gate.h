// gates[tokens, the weight's rows] = 2 sigmoid(from[:the weight's columns] weight^T), for the ops that have a gate.
#pragma once

#include "engine/walk.h"

// `weight` is a parameter, and `from` a node.
Buf gates_forward(Walk *w, int weight, int from);
// Adds to the gradients of both. It is cheapest after a next_gradient of `from`.
void gates_backward(Walk *w, int weight, int from, Buf gates, Buf dgates);
