// Which files of a folder are the corpus. In a tree of code or pages that is every text file. In a dataset's folder it
// is the data, and not what describes or loads it.
#pragma once

#include "prepare/readers/files.h"

typedef enum {
    ROLE_DATA,        // it is read, or the folder is refused
    ROLE_IN_TREE,     // it is read if it holds text
    ROLE_BINARY,      // left out, and counted
    ROLE_DESCRIPTION, // left out, and named
} FileRole;

// Fills one role for each input. Fails for a folder whose data cannot be read, or cannot be told from the rest.
int folders_choose_roles(FileRole *roles, InputFiles inputs, const ReadOptions *options, int threads, Error *err);
