// The one way that kernels are launched, so that each can be counted while planning and timed while profiling.
#pragma once

#include "engine/engine.h"

typedef struct {
    const char *label;
    double flops, bytes;
    bool fp8;
    const char *second; // the label of other work that the same kernel does, or NULL
} Cost;

typedef struct {
    Backend *backend; // NULL while planning
    int count;        // of launches so far, as the arena counts them
    // While profiling: launch i ends at event first_event + i + 1, and belongs to profile->rows[row_of[i]].
    Profile *profile;
    int first_event, timed, *row_of;
    double share; // how many times a launch counts towards one step
} Launcher;

#define HAS_PROGRAMS(args) _Generic((args), FormulaArgs : true, MatmulArgs : true, default : false)
#define LAUNCH(launcher, kernel, args, cost)                                                     \
    do {                                                                                         \
        const __typeof__(args) arguments = (args);                                               \
        if ((launcher)->backend && (!(launcher)->backend->surveying || HAS_PROGRAMS(arguments))) \
            (launcher)->backend->kernel((launcher)->backend, &arguments);                        \
        launch_done(launcher, cost);                                                             \
    } while (0)

void launch_done(Launcher *launcher, Cost cost);
// Fills in a batch and a scale of 0 as 1, and works out the cost.
void launch_matmul(Launcher *launcher, const char *label, MatmulArgs matmul);

// A norm or a mix at this cost, after the matmul if that has a label. They count as one launch, even if they run apart.
void launch_norm(Launcher *launcher, const char *matmul_label, MatmulNormArgs args, Cost cost);

// Launches between these two are added to the profile. The second waits for them.
void launch_profile_begin(Launcher *launcher, Profile *profile, int first_event, double share);
int launch_profile_end(Launcher *launcher, Error *err);
