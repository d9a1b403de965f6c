// A dataset's folder for TensorBoard (docs/tensorboard.md). Trainings write their own curves there as they go; all else
// follows from the journal.
#pragma once

#include "records/journal.h"

#define TENSORBOARD_DIR "tensorboard" // in a dataset's folder
#define TENSORBOARD_MANUAL "manual"   // in that, beside the tags

// `dir` is a dataset's folder. An experiment of -1 gives the tag's own folder. The caller frees the result.
char *tensorboard_path(const char *dir, const char *tag, int experiment);

// How far a tag's scores have been written. Start as {0}.
typedef struct {
    int rows, verdicts; // the journal's, and the tag's among them
    off_t bytes;
} TensorboardMark;
// Brings the tag's scores up to date, and gives each of its judged experiments that has no curves the one in its
// record. It goes on from the mark, unless the file is no longer as it was left.
int tensorboard_update(TensorboardMark *mark, const Journal *journal, int tag, Error *err);
