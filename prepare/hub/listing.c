#include "prepare/hub/hub.h"

#include "base/json.h"
#include "base/memory.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PAGES = 5000 }; // of 1,000 entries each, on the hub itself

static void url_append_escaped(Buffer *out, const char *text, bool keep_slashes)
{
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if ((*at < 0x80 && isalnum(*at)) || strchr("-._~", *at) || (*at == '/' && keep_slashes))
            buffer_putc(out, (char)*at);
        else
            buffer_printf(out, "%%%02X", *at);
    }
}

// `kind` is "resolve" for a file and "tree" for a listing.
static char *make_url(const char *api, const char *repo, const char *kind, const char *revision, const char *path)
{
    Buffer url = {0};
    char *endpoint = hub_endpoint();
    buffer_printf(&url, "%s%s/datasets/%s/%s/", endpoint, api, repo, kind);
    url_append_escaped(&url, revision, false);
    buffer_puts(&url, *path ? "/" : "");
    url_append_escaped(&url, path, true);
    buffer_puts(&url, *api ? "?recursive=true" : "");
    free(endpoint);
    return buffer_take(&url);
}

char *hub_file_url(const HubRepo *repo, const HubFile *file)
{
    return make_url("", repo->repo, "resolve", repo->commit, file->path);
}

static int send_retrying(HttpResponse *response, HttpRequest request, int tries, Error *err)
{
    Backoff backoff = hub_backoff(tries);
    while (hub_send(response, request, NULL, err) < 0)
        if (!hub_wait(&backoff, response))
            return -1;
    return 0;
}

static bool is_hash(const char *text)
{
    size_t length = strlen(text);
    return (length == 40 || length == 64) && strspn(text, "0123456789abcdef") == length;
}

static int add_file(HubRepo *repo, const cJSON *entry, Error *err)
{
    const cJSON *large = json_get(entry, "lfs"), *facts = cJSON_IsObject(large) ? large : entry;
    const char *path = json_string(entry, "path", ""), *hash = json_string(facts, "oid", "");
    double size = json_number(facts, "size", -1);
    if (!*path || size < 0 || size > 0x1p44)
        return fail(err, "the listing has a file without a path or a size");
    HubFile *file = hub_repo_add(repo, (HubFile){.path = xstrdup(path), .size = (int64_t)size});
    snprintf(file->hash, sizeof file->hash, "%s", is_hash(hash) ? hash : "");
    return 0;
}

static int add_page(HubRepo *repo, const Buffer *body, Error *err)
{
    cJSON *page = NULL;
    int status = 0;
    if (json_parse(&page, body->data, body->size, err) < 0 || !cJSON_IsArray(page))
        status = fail(err, "the listing is not a JSON array; does HF_ENDPOINT name a hub?");
    for (const cJSON *entry = status == 0 ? page->child : NULL; entry && status == 0; entry = entry->next)
        if (strcmp(json_string(entry, "type", ""), "file") == 0)
            status = add_file(repo, entry, err);
    cJSON_Delete(page);
    return status;
}

// Link: <ADDRESS>; rel="next", perhaps among others.
static char *next_page_url(const HttpResponse *response, const char *url)
{
    char *links = http_header(response, "Link"), *next = NULL, *rest = NULL;
    for (char *link = links ? strtok_r(links, "<", &rest) : NULL; link && !next; link = strtok_r(NULL, "<", &rest)) {
        char *end = strchr(link, '>');
        if (end && (strstr(end, "rel=\"next\"") || strstr(end, "rel=next"))) {
            *end = '\0';
            next = url_resolve(url, link);
        }
    }
    free(links);
    return next;
}

static int by_path(const void *a, const void *b)
{
    return strcmp(((const HubFile *)a)->path, ((const HubFile *)b)->path);
}

static int list_pages(HubRepo *repo, const char *revision, const char *folder, size_t enough, int tries, Error *err)
{
    hub_repo_clear(repo);
    HttpResponse response = {0};
    char *url = make_url("/api", repo->repo, "tree", revision, folder);
    int status = 0;
    for (int pages = 0; url && status == 0 && repo->count < enough; pages++) {
        if (pages == MAX_PAGES)
            status = fail(err, "the listing has more than %d pages", MAX_PAGES);
        else if (send_retrying(&response, (HttpRequest){.url = url}, tries, err) < 0 ||
                 add_page(repo, &response.body, err) < 0)
            status = -1;
        char *next = next_page_url(&response, url);
        free(url);
        url = next;
    }
    free(url);
    http_response_free(&response);
    if (repo->count)
        qsort(repo->files, repo->count, sizeof *repo->files, by_path);
    return status;
}

static int find_commit(HubRepo *repo, const char *revision, int tries, Error *err)
{
    HttpResponse response = {0};
    char *url = make_url("", repo->repo, "resolve", revision, repo->files[0].path);
    int status = send_retrying(&response, (HttpRequest){.url = url, .method = "HEAD"}, tries, err);
    char *commit = http_header(&response, "X-Repo-Commit");
    if (status == 0 && commit && is_hash(commit))
        snprintf(repo->commit, sizeof repo->commit, "%s", commit);
    else if (status == 0)
        status = fail(err, "the hub named no commit in X-Repo-Commit; does HF_ENDPOINT name a hub?");
    free(commit);
    free(url);
    http_response_free(&response);
    return status;
}

int hub_list(HubRepo *repo, const char *revision, const char *folder, int tries, Error *err)
{
    int status = 0;
    if (!repo->commit[0] && (status = list_pages(repo, revision, folder, 1, tries, err)) == 0 && repo->count)
        status = find_commit(repo, revision, tries, err);
    if (status == 0 && repo->commit[0])
        status = list_pages(repo, repo->commit, folder, SIZE_MAX, tries, err);
    return status < 0 ? fail_within(err, "cannot list %s", repo->repo) : 0;
}

HubFile *hub_repo_add(HubRepo *repo, HubFile file)
{
    repo->files = array_grow(repo->files, repo->count, sizeof file);
    repo->files[repo->count] = file;
    return &repo->files[repo->count++];
}

void hub_repo_clear(HubRepo *repo)
{
    for (size_t i = 0; i < repo->count; i++) {
        free(repo->files[i].path);
        free(repo->files[i].copy);
    }
    free(repo->files);
    repo->files = NULL;
    repo->count = 0;
}
