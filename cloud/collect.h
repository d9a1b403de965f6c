// Bringing a machine's results home.
#pragma once

#include "cloud/remote.h"

#define COLLECTED_DIR "collected"

// Mirrors the machine's lab in collected/LABEL, which is a lab that `status` and `report` can read. Every file is
// checked before it goes there. If that would replace anything that an earlier call did not bring, the mirror is
// LABEL.2, and so on. If the current folder is in a git repository, that gets the branches as MIRROR/autoresearch/TAG.
// It may be called while the job runs.
int collect_results(const Remote *remote, bool quiet, Error *err);
