// A folder that follows a machine's snapshots. A snapshot has SHA256SUMS of its files, and its commits in lab.bundle.
#pragma once

#include "base/error.h"

#include <stdbool.h>

// False if taking the snapshot would replace a file or ref that the last snapshot did not put there, or if the
// snapshot does not carry on from the last. False too where that cannot be told.
bool mirror_can_take(const char *mirror, const char *snapshot);
// On success the snapshot's files and commits are on the disk. `snapshot` is an absolute path.
int mirror_take(const char *mirror, const char *snapshot, Error *err);
