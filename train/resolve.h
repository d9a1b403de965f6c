// Fits a source to a training: source_resolve (plan/compile.h), and then what depends on the budget and the text.
#pragma once

#include "plan/compile.h"
#include "train/protocol.h"

// An AUTO NGRAM_TABLES becomes 0 if the training is expected to repeat its text, and a sentence in `note` then says so.
// An AUTO TABLE_PERCENT is fitted to the memory that other programs leave. On failure the source and the note are
// unchanged.
int source_resolve_for(Plan **out, Buffer *note, Source *source, const CompileOptions *options,
                       const Protocol *protocol, const Dataset *dataset, Error *err);

// The settings that are AUTO in the preset `best`, as this card would get them. Release *out with settings_free.
int best_auto_values(Settings *out, const Hardware *hardware, Error *err);
// Makes the source the preset `best`, with its AUTO values, if that can train on this card. Otherwise it says why not.
int source_best_for(Source *source, const Hardware *hardware, Error *err);
