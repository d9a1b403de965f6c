// The random numbers of formulas, which are the same on every backend, and in the backward pass as in the forward.
#pragma once

// C and CUDA, as a macro so that generated kernels can hold its text. The result is in [0, 1).
// clang-format off
#define FORMULA_RANDOM_FUNCTION                                                                       \
    float formula_random(unsigned seed, unsigned stream, unsigned position, unsigned group)           \
    {                                                                                                 \
        unsigned x = (seed ^ stream * 0x9e3779b9U) + position * 0x85ebca6bU;                          \
        x = (x ^ x >> 16) * 0x21f0aaadU;                                                              \
        x = (x ^ x >> 15) + group * 0xc2b2ae35U;                                                      \
        x = (x ^ x >> 16) * 0x21f0aaadU;                                                              \
        x = (x ^ x >> 15) * 0x735a2d97U;                                                              \
        return (float)((x ^ x >> 15) >> 8) * 0x1p-24F;                                                \
    }
// clang-format on
