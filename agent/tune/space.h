// The settings that have a range as axes around the best, and the trials as points on them.
#pragma once

#include "agent/history.h"
#include "agent/tune/effects.h"

typedef struct {
    Settings settings; // the best's, one for each axis
    Survey survey;
} Space;

// Fails if nothing has a range. Release *space with space_free, also on failure.
int space_build(Space *space, const Situation *situation, Error *err);
void space_free(Space *space);

// Where a value lies on a setting's axis, or NAN if it has no place there.
double space_position(const Setting *setting, const char *value);
// The value at a position, within the range.
void space_value(char out[SETTING_TEXT_BYTES], const Setting *setting, double position);

// A learning rate: its name ends in _LR.
bool setting_is_rate(const char *name);
// It sets the size of the model or of the batch.
bool setting_is_size(const char *name);
