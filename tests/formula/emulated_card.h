// A backend whose `formula` compiles the card's generated kernels with the C++ compiler, and runs them under
// emulation.hpp. Its activations are bf16, and it has no other kernel that knows so. There is one at a time.
#pragma once

#include "backends/backend.h"

// It keeps its files in `folder`.
Backend *emulated_card_open(const char *folder);
