// The Hugging Face hub, or the mirror that HF_ENDPOINT names. HF_TOKEN goes to that scheme, host and port, and to no
// other, whatever a redirect or a listing's next page says.
#pragma once

#include "base/http.h"

#include <stdint.h>

typedef struct {
    char *path;
    int64_t size;
    char hash[65]; // SHA-256 of a large file, or git's SHA-1 of a small one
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
void hub_repo_clear(HubRepo *repo);
// The caller frees it.
char *hub_file_url(const HubRepo *repo, const HubFile *file);

// One try at a request, through its redirects, with `range` ("bytes=5-") if that is given. A status other than 2xx is a
// failure, with response->passing set if another try may do better.
int hub_send(HttpResponse *response, HttpRequest request, const char *range, Error *err);
// After a failed hub_send: waits, and returns true if another try is due.
bool hub_wait(Backoff *backoff, const HttpResponse *response);
Backoff hub_backoff(int tries);
