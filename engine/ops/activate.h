#pragma once

#include "engine/walk.h"

extern const char *const activation_words[ACTIVATION_COUNT + 1];
