// For counts of tiles and steps, which fit an int.
#pragma once

#include <stdint.h>

inline int divide_up(int64_t count, int each)
{
    return (count + each - 1) / each;
}
