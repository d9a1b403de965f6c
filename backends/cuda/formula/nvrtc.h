// Compiles generated source with NVRTC, which is loaded only when the cache lacks the result. It needs no card.
#pragma once

#include "base/buffer.h"

typedef struct {
    int arch;       // 80 for sm_80; 90 stands for sm_90a
    int cuda_major; // of the NVRTC to load
} NvrtcTarget;

// Gives a cubin, or PTX for a card that is later than NVRTC. Threads may call it side by side.
int nvrtc_compile(Buffer *image, const char *source, NvrtcTarget target, Error *err);
