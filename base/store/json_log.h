// An append-only file of JSON Lines that several processes share. Readers take no lock; writers take turns.
#pragma once

#include "base/buffer.h"
#include "base/store/lock.h"

#include <sys/types.h>

// `line` ends with its newline, unless it is the last: that one may be cut short by a crash, or still be growing.
typedef int JsonLogReader(void *context, const char *line, size_t size, Error *err);
// Gives each line from byte `from` on to `take`, until that fails. A missing file is empty.
int json_log_read(const char *path, off_t from, JsonLogReader *take, void *context, Error *err);

// Returns a descriptor to append to, locked until it is closed. A caller that has read `known_bytes` is refused a file
// that has since become shorter; if that is 0, a missing file is made. `how` is as for lock_open.
int json_log_lock(const char *path, off_t known_bytes, int how, Error *err);
// Writes and syncs all of `line`, which ends with a newline, or none of it. On failure errno says why, and the result
// is JSON_LOG_TORN if a part stays in the file.
enum { JSON_LOG_TORN = -2 };
int json_log_append(int fd, const Buffer *line);
