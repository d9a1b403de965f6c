// Rope angles computed on the spot, which is cheaper than fetching the table from L2 beside a matmul's operands.
#pragma once

#include "backends/cuda/hopper/ptx.cuh"
#include "backends/kernels.h"

constexpr float FULL_TURN = 6.28318530718F;

// Revolutions for each position, of channel pair j. It is slow: call it once, and keep the result.
DEVICE float rope_turns(const HeadLayout &layout, int j)
{
    const float *second_position = layout.rope + layout.head_dim + 2 * j;
    return layout.seq > 1 ? atan2f(second_position[1], second_position[0]) / FULL_TURN : 0;
}

struct Angle {
    float cos, sin;
};

// From -pi to pi.
DEVICE float rope_radians(float position, float turns)
{
    constexpr float ROUNDER = 12582912; // adding 1.5 * 2^23 leaves a whole number
    float whole = __fadd_rn(fmaf(position, turns, ROUNDER), -ROUNDER);
    return FULL_TURN * fmaf(position, turns, -whole);
}

DEVICE Angle rope_angle(float position, float turns)
{
    float radians = rope_radians(position, turns);
    return {__cosf(radians), __sinf(radians)};
}
