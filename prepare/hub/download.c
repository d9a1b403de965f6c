#include "prepare/hub/hub.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "base/progress.h"
#include "base/sha256.h"
#include "base/store/lock.h"
#include "prepare/parquet/parquet.h"

#include <fcntl.h>
#include <git2.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { AT_ONCE = 8, TRIES = 8, WRONG_HASH_TRIES = 3, LONGEST_NAME = 120, HASH_BLOCK = 1 << 20 };

char *download_dir(const char *name)
{
    char *cache = cache_dir(), *dir = xformat("%s/downloads/%s", cache, name);
    free(cache);
    return dir;
}

// The hash makes the name unique, and the ending tells the format. Nothing in the hub's path can lead out of the
// folder.
static char *own_path(const HubRepo *repo, const HubFile *file)
{
    const char *name = basename(file->path);
    size_t length = strlen(name);
    char *dir = download_dir(repo->repo);
    char *path = xformat("%s/%.16s-%s", dir, file->hash, name + (length > LONGEST_NAME ? length - LONGEST_NAME : 0));
    free(dir);
    return path;
}

char *download_original_path(const char *name)
{
    return xformat("%s/.cache/autoresearch/data/%s", home_dir(), strchr(name, '/') ? "" : name);
}

static int64_t size_of(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode) ? info.st_size : -1;
}

static bool has_sha256(const char *path, const char *wanted)
{
    FILE *in = fopen(path, "rbe");
    if (!in)
        return false;
    char *block = xmalloc(HASH_BLOCK);
    Sha256 hash = sha256_begin();
    for (size_t got = 0; (got = fread(block, 1, HASH_BLOCK, in)) > 0;)
        sha256_add(&hash, block, got);
    free(block);
    fclose(in);
    return strcmp(sha256_end(&hash).hex, wanted) == 0;
}

static bool has_git_hash(const char *path, const char *wanted)
{
    git_oid id;
    git_libgit2_init();
    bool same = git_odb_hashfile(&id, path, GIT_OBJECT_BLOB) == 0 && git_oid_streq(&id, wanted) == 0;
    git_libgit2_shutdown();
    return same;
}

static bool is_right(const char *path, const HubFile *file)
{
    return size_of(path) == file->size && (strlen(file->hash) == 64 ? has_sha256 : has_git_hash)(path, file->hash);
}

char *download_find(const HubRepo *repo, const HubFile *file, bool check_hash)
{
    char *places[] = {own_path(repo, file), download_original_path(file->path)}, *found = NULL;
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        if (!found && (check_hash ? is_right(places[i], file) : size_of(places[i]) == file->size))
            found = places[i];
        else
            free(places[i]);
    }
    return found;
}

typedef struct {
    const HubRepo *repo;
    HubFile *const *files;
    Progress progress;
} DownloadJob;

typedef struct {
    const HubFile *file;
    char *url, *part_path;
    int fd;
    int64_t have;
    bool answered; // the response under way has sent its first bytes
    Progress *progress;
} FileTransfer;

static int start_over(FileTransfer *transfer, Error *err)
{
    progress_add(transfer->progress, -transfer->have);
    transfer->have = 0;
    if (ftruncate(transfer->fd, 0) < 0 || lseek(transfer->fd, 0, SEEK_SET) < 0)
        return fail_errno(err, "cannot write %s", transfer->part_path);
    return 0;
}

// Bytes from the wrong place, should a server send them, are caught by the hash.
static int receive(void *context, const HttpResponse *response, const char *bytes, size_t size, Error *err)
{
    FileTransfer *transfer = context;
    if (!transfer->answered && response->status != 206 && start_over(transfer, err) < 0)
        return -1;
    transfer->answered = true;
    if (transfer->have + (int64_t)size > transfer->file->size) {
        start_over(transfer, err);
        return fail(err, "it sent more than the listed %" PRId64 " bytes", transfer->file->size);
    }
    if (fd_write_all(transfer->fd, bytes, size) < 0)
        return fail_errno(err, "cannot write %s", transfer->part_path);
    transfer->have += (int64_t)size;
    progress_add(transfer->progress, (int64_t)size);
    return 0;
}

// Each try resolves the address anew, as the signed one that it redirects to expires.
static int try_rest(FileTransfer *transfer, HttpResponse *response, Error *err)
{
    char range[48];
    snprintf(range, sizeof range, "bytes=%" PRId64 "-", transfer->have);
    transfer->answered = false;
    HttpRequest request = {.url = transfer->url, .sink = receive, .context = transfer};
    int status = hub_send(response, request, transfer->have ? range : NULL, err);
    if (status == 0 && transfer->have < transfer->file->size) {
        response->passing = true;
        return fail(err, "the hub sent %" PRId64 " of its %" PRId64 " bytes", transfer->have, transfer->file->size);
    }
    if (response->status == 416)
        response->passing = start_over(transfer, err) == 0;
    return status;
}

static int fetch_rest(FileTransfer *transfer, Error *err)
{
    HttpResponse response = {0};
    Backoff backoff = hub_backoff(TRIES);
    int status = 0;
    for (int64_t furthest = transfer->have; transfer->have < transfer->file->size;) {
        status = try_rest(transfer, &response, err);
        if (status < 0 && response.passing && transfer->have > furthest) { // a slow line that drops is not a dead one
            furthest = transfer->have;
            backoff = hub_backoff(TRIES);
            status = 0;
        } else if (status < 0 && !hub_wait(&backoff, &response)) {
            break;
        }
    }
    http_response_free(&response);
    return status;
}

static int fetch_checked(FileTransfer *transfer, const char *path, Error *err)
{
    transfer->have = lseek(transfer->fd, 0, SEEK_END);
    progress_add(transfer->progress, transfer->have);
    for (int tries = 0; tries < WRONG_HASH_TRIES; tries++) {
        if (fetch_rest(transfer, err) < 0)
            return -1;
        if (is_right(transfer->part_path, transfer->file))
            return rename(transfer->part_path, path) < 0 ? fail_errno(err, "cannot write %s", path) : 0;
        if (start_over(transfer, err) < 0)
            return -1;
    }
    return fail(err,
                "it arrived %d times, and never with the listed %s hash %s; the hub or a proxy is serving other bytes",
                WRONG_HASH_TRIES, strlen(transfer->file->hash) == 64 ? "SHA-256" : "git", transfer->file->hash);
}

static int fetch_task(void *context, size_t index, int worker, Error *err)
{
    (void)worker;
    DownloadJob *job = context;
    HubFile *file = job->files[index];
    if (file->copy)
        return 0;
    char *path = file->copy = own_path(job->repo, file);
    FileTransfer transfer = {file, hub_file_url(job->repo, file), xformat("%s.part", path), .progress = &job->progress};
    transfer.fd = lock_open(transfer.part_path, O_RDWR | O_CREAT, LOCK_ANNOUNCED, err);
    int status = transfer.fd < 0 ? -1 : 0;
    if (status == 0 && is_right(path, file)) // another process brought it meanwhile
        unlink(transfer.part_path);
    else if (status == 0)
        status = fetch_checked(&transfer, path, err);
    if (transfer.fd >= 0)
        close(transfer.fd);
    free(transfer.url);
    free(transfer.part_path);
    return status < 0 ? fail_within(err, "cannot download %s of %s", file->path, job->repo->repo) : 0;
}

static int find_task(void *context, size_t index, int worker, Error *err)
{
    (void)worker;
    const DownloadJob *job = context;
    HubFile *file = job->files[index];
    if (!file->hash[0])
        return fail(err, "the hub lists no hash for %s; if %s is gated, accept its terms and set HF_TOKEN", file->path,
                    job->repo->repo);
    file->copy = download_find(job->repo, file, true);
    return 0;
}

static int make_room(const DownloadJob *job, size_t count, int64_t bytes, Error *err)
{
    for (size_t i = 0; i < count; i++) {
        char *path = own_path(job->repo, job->files[i]), *part = xformat("%s.part", path);
        int64_t begun = size_of(part);
        bytes -= begun > 0 ? begun : 0;
        free(path);
        free(part);
    }
    char *dir = download_dir(job->repo->repo);
    struct statvfs disk;
    int status = dir_make(dir, err);
    if (status == 0 && statvfs(dir, &disk) == 0 && disk.f_blocks && (int64_t)(disk.f_bavail * disk.f_frsize) < bytes)
        status = fail(err,
                      "the downloads need %s, and the disk of %s has %s free; ask for fewer --shards, or set "
                      "AUTORESEARCH_CACHE to a larger disk",
                      size_text(bytes).text, dir, size_text((int64_t)(disk.f_bavail * disk.f_frsize)).text);
    free(dir);
    return status;
}

int download_files(const HubRepo *repo, HubFile *const *files, size_t count, Error *err)
{
    DownloadJob job = {.repo = repo, .files = files};
    if (parallel_for(count, AT_ONCE, find_task, &job, err) < 0)
        return -1;
    int64_t bytes = 0;
    size_t missing = 0;
    for (size_t i = 0; i < count; i++) {
        missing += !files[i]->copy;
        bytes += files[i]->copy ? 0 : files[i]->size;
    }
    if (missing == 0)
        return 0;
    if (make_room(&job, count, bytes, err) < 0)
        return -1;
    progress_note("downloading %zu file%s (%s) of %s at commit %.8s", missing, missing == 1 ? "" : "s",
                  size_text(bytes).text, repo->repo, repo->commit);
    job.progress = progress_begin("downloading", bytes);
    int status = parallel_for(count, AT_ONCE, fetch_task, &job, err);
    progress_end(&job.progress);
    return status;
}

// A server that ignores Range sends more than was asked for, which ends the request.
static bool fetch_tail(HttpResponse *response, const char *url, const HubFile *file, size_t size)
{
    char range[64];
    Error ignored;
    snprintf(range, sizeof range, "bytes=%" PRId64 "-%" PRId64, file->size - (int64_t)size, file->size - 1);
    HttpRequest request = {.url = url, .max_body_bytes = size + 4096}; // a redirect has a body too
    return (int64_t)size <= file->size && hub_send(response, request, range, &ignored) == 0 &&
           response->body.size == size;
}

static int64_t rows_in(const void *bytes, size_t size)
{
    Parquet parquet;
    Error ignored;
    int64_t rows = parquet_open(&parquet, bytes, size, &ignored) == 0 ? parquet.rows : -1;
    parquet_close(&parquet);
    return rows;
}

int64_t download_count_rows(const HubRepo *repo, const HubFile *file)
{
    char *copy = download_find(repo, file, false), *url = hub_file_url(repo, file);
    Mapping mapping = {0};
    HttpResponse response = {0};
    Error ignored;
    size_t footer = 0;
    int64_t rows = -1;
    if (copy && file_map(&mapping, copy, &ignored) == 0)
        rows = rows_in(mapping.data, mapping.size);
    else if (fetch_tail(&response, url, file, PARQUET_TAIL_BYTES) &&
             parquet_footer_size(&footer, response.body.data, &ignored) == 0 &&
             fetch_tail(&response, url, file, footer))
        rows = rows_in(response.body.data, footer);
    file_unmap(&mapping);
    http_response_free(&response);
    free(copy);
    free(url);
    return rows;
}
