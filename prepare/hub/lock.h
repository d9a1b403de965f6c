#pragma once

#include "base/error.h"

// Opens or makes a file for reading and writing, and returns its descriptor once no other process has it locked, saying
// so if it has to wait. Closing it ends the lock. The holder may rename or remove the file.
int open_locked(const char *path, Error *err);
