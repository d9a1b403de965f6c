// A lock between processes, on a file or a folder.
#pragma once

#include "base/error.h"

#include <fcntl.h>

enum {
    LOCK_ANNOUNCED = 1, // say so before waiting
    LOCK_AT_ONCE = 2,   // do not wait, but fail with errno EWOULDBLOCK
    LOCK_REQUIRED = 4,  // fail on a file system without locks, where a lone process would still work
};

// Opens `path` with the flags of open(2), and returns the descriptor once no other process has it locked. Closing it
// ends the lock. The holder may rename or remove the file.
int lock_open(const char *path, int open_flags, int how, Error *err);
