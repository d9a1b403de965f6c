// Tables that ops compute once on the host, such as rope's angles. Ops that ask for the same one share it.
#pragma once

#include "backends/backend.h"
#include "engine/arena.h"

typedef struct Constant {
    void (*fill)(float *values, const struct Constant *self);
    int64_t rows, cols;
    double settings[2];
} Constant;

// Start it as {0}.
typedef struct {
    size_t count;
    struct {
        Constant wanted;
        float *device;
    } * items;
} Constants;

// NULL until constants_lay_out, before which each must have been asked for.
const float *constants_find(Constants *constants, Constant wanted);
void constants_lay_out(Constants *constants, Carver *carver);
void constants_upload(const Constants *constants, Backend *backend);
void constants_free(Constants *constants);
