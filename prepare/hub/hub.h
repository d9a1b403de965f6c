// The Hugging Face hub, or the mirror that HF_ENDPOINT names. HF_TOKEN goes to that scheme, host and port, and to no
// other, whatever a redirect or a listing's next page says.
#pragma once

#include "base/http.h"

#include <stdint.h>

typedef struct {
    char *path;
    int64_t size;
    char hash[65]; // SHA-256 of a large file, or git's SHA-1 of a small one
    char *copy;    // on this machine, once download_files has brought it
} HubFile;

// Start it as {.repo = "OWNER/NAME"}.
typedef struct {
    const char *repo;
    char commit[65];
    HubFile *files; // sorted by path
    size_t count;
} HubRepo;

// Replaces the files with those under `folder` ("" for all) at repo->commit. If that is empty, it is first set to the
// commit that `revision` is at now. No files is no failure.
int hub_list(HubRepo *repo, const char *revision, const char *folder, int tries, Error *err);
// The repository takes over the file's texts.
HubFile *hub_repo_add(HubRepo *repo, HubFile file);
void hub_repo_clear(HubRepo *repo);

// The caller frees these addresses.
char *hub_endpoint(void); // without a slash at its end
char *hub_file_url(const HubRepo *repo, const HubFile *file);
// What `reference`, which may be relative, means on the page at `base`; NULL if it is no address.
char *url_resolve(const char *base, const char *reference);

// One try at a request, through its redirects, with `range` ("bytes=5-") if that is given. A status other than 2xx is a
// failure, with response->passing set if another try may do better.
int hub_send(HttpResponse *response, HttpRequest request, const char *range, Error *err);
// After a failed hub_send: waits, and returns true if another try is due.
bool hub_wait(Backoff *backoff, const HttpResponse *response);
Backoff hub_backoff(int tries);

// Brings the hub's files to this machine: several at once, resumed and retried, and checked against size and hash.

// The folder in the cache for the downloads of this name; the caller frees it.
char *download_dir(const char *name);
// Where the original keeps its copy of a file; the caller frees it.
char *download_original_path(const char *name);
// A copy of the right size, ours or the original's, for the caller to free; or NULL.
char *download_find(const HubRepo *repo, const HubFile *file, bool check_hash);
// Sets each file's `copy` to a checked one. The original's copies are only read.
int download_files(const HubRepo *repo, HubFile *const *files, size_t count, Error *err);
// The rows of a Parquet file, from its footer alone. -1 if the hub will not send a part, or anything else goes wrong.
int64_t download_count_rows(const HubRepo *repo, const HubFile *file);
