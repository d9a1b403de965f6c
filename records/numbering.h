// The number of a new experiment. The journal may have lost its last lines, and other worktrees share the refs.
#pragma once

#include "records/git.h"

// One more than the highest that the journal, the folders of its experiments, or the refs of `tag` ("" for none) and
// of the dataset's manual runs have used. The journal must be locked; `repo` may be NULL.
int numbering_next(const Journal *journal, Repo *repo, const char *tag);
