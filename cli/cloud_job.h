// Reads what `autoresearch cloud` is to run: the words after `--`, the lab in the current folder, and the keys.
#pragma once

#include "cli/command.h"
#include "cloud/remote_job.h"

// Checks all that can be checked before a machine is paid for. A `rented` machine holds a token, so a job that would
// run unconfined code is refused; with `must_end`, so is a job without a limit. Returns 0 or an exit status. Release
// *out with remote_job_free, also on failure.
int cloud_job_read(RemoteJob *out, const Command *command, const Args *cloud_args, bool rented, bool must_end,
                   Error *err);
