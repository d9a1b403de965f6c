// Brings the hub's files to this machine: several at once, resumed and retried, and checked against size and hash.
#pragma once

#include "prepare/hub/hub.h"

// Where the original keeps its copy of a file; the caller frees it.
char *download_original_path(const HubFile *file);
// A copy of the right size, ours or the original's, for the caller to free; or NULL. Its hash is not checked.
char *download_find(const HubRepo *repo, const HubFile *file);
// Sets each paths[i], which the caller frees, to a checked copy of files[i]. The original's copies are only read.
int download_files(char **paths, const HubRepo *repo, const HubFile *files, size_t count, Error *err);
// The rows of a Parquet file, from its footer alone. -1 if the hub will not send a part, or anything else goes wrong.
int64_t download_count_rows(const HubRepo *repo, const HubFile *file);
