// Checks on a compiled kernel. They read the machine code's tables, so no spelling in the source gets round them.
#pragma once

#include "backends/cuda/jit/declaration.h"

// Fails if the code calls anything outside itself, or has memory that outlasts a call. The toolkit's own variables
// must pass, and a cheat could pose as one; it would gain little, as every call has new inputs and is checked.
int cubin_check_contents(const Buffer *cubin, Error *err);
// Fails unless each declared kernel is there, and takes the declared arguments.
int cubin_check_launches(const Buffer *cubin, const Declaration *declaration, Error *err);
