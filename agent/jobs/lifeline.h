// Ends a trainer whose run has gone. The kernel does that for a direct child, but not for one that a launcher started.
// So the run keeps a file locked, and the trainer waits for that lock, which comes free however the run ends.
#pragma once

#include "base/error.h"

// Makes the file, and returns the descriptor that holds it.
int lifeline_hold(const char *path, Error *err);
// Kills this process once nobody holds the file. One that was made on another machine is not watched, as a file
// system need not share its locks.
int lifeline_watch(const char *path, Error *err);
