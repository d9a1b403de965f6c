// The `sample` dataset: the entries of the GNU Collaborative International Dictionary of English (GPL-2.0-or-later),
// from the dict-gcide package of Debian and Ubuntu.
#include "prepare/build.h"

#include "base/memory.h"
#include "base/process.h"
#include "prepare/hub/hub.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PACKAGE "dict-gcide"
#define DICTIONARIES "/usr/share/dictd"
enum { PACKAGE_BYTES = 15000000, UNPACKED_BYTES = 18000000, SHARD_BYTES = 30000000, MAX_FILE_BYTES = 256 << 20 };

typedef struct {
    uint64_t start, size;
} Definition;

// The folder that has the dictionary, for the caller to free, or NULL.
static char *find_dictionary(void)
{
    char *root = download_dir(PACKAGE), *found = NULL;
    const char *const roots[] = {root, ""};
    for (size_t i = 0; i < COUNT_OF(roots) && !found; i++) {
        char *index = xformat("%s" DICTIONARIES "/gcide.index", roots[i]);
        found = path_exists(index) ? path_parent(index) : NULL;
        free(index);
    }
    free(root);
    return found;
}

static int run_tool(char *const *argv, const char *dir, Error *err)
{
    Process process;
    ProcessOptions options = {.argv = argv, .dir = dir, .environment = ENV_NO_KEYS, .timeout_seconds = 1800};
    int status = process_run(&process, &options, err) < 0 ? -1 : process_check(&process, argv[0], err);
    process_free(&process);
    return status;
}

// Installing the package would bring a dictionary server with it, and need root.
static int fetch_package(const char *work, const char *root, Error *err)
{
    if (path_remove(work, err) < 0 || dir_make(work, err) < 0 ||
        run_tool((char *[]){"apt-get", "download", PACKAGE, NULL}, work, err) < 0)
        return -1;
    char *pattern = xformat("%s/*.deb", work), *unpacked = xformat("%s/root", work);
    glob_t packages = {0};
    int status = glob(pattern, 0, NULL, &packages) == 0 ? 0 : fail(err, "apt-get left no package in %s", work);
    if (status == 0)
        status = run_tool((char *[]){"dpkg-deb", "-x", packages.gl_pathv[0], unpacked, NULL}, NULL, err);
    if (status == 0 && (status = path_remove(root, err)) == 0 && rename(unpacked, root) < 0)
        status = fail_errno(err, "cannot write %s", root);
    globfree(&packages);
    free(pattern);
    free(unpacked);
    return status < 0 ? -1 : path_remove(work, err);
}

static char *fetch_dictionary(Error *err)
{
    progress_note("fetching the dict-gcide package (%s) with apt-get download", size_text(PACKAGE_BYTES).text);
    char *root = download_dir(PACKAGE), *work = xformat("%s.tmp", root), *dir = NULL;
    if (fetch_package(work, root, err) == 0)
        dir = xformat("%s" DICTIONARIES, root);
    else
        error_prefix(err,
                     "the sample needs the GCIDE dictionary. Run `apt-get update` and try again, or put "
                     "gcide.index and gcide.dict.dz in %s" DICTIONARIES ". Fetching it failed",
                     root);
    free(root);
    free(work);
    return dir;
}

// A number in dictd's base 64, after a tab.
static bool read_number(uint64_t *out, const char **at)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    size_t length = **at == '\t' ? strspn(++*at, digits) : 0;
    *out = 0;
    for (size_t i = 0; i < length; i++)
        *out = *out << 6 | (uint64_t)(strchr(digits, *(*at)++) - digits);
    return length >= 1 && length <= 6;
}

static int by_start(const void *left, const void *right)
{
    const Definition *a = left, *b = right;
    return a->start != b->start ? (a->start > b->start) - (a->start < b->start)
                                : (a->size > b->size) - (a->size < b->size);
}

// Each line of the index is a headword, a start and a size. Many headwords share an entry.
static int add_entries(Sink *sink, char *index, const Buffer *dictionary, Error *err)
{
    Definition *entries = xmalloc(sizeof *entries);
    size_t count = 0;
    int status = 0;
    for (char *rest = NULL, *line = strtok_r(index, "\n", &rest); line && status == 0;
         line = strtok_r(NULL, "\n", &rest)) {
        entries = array_grow(entries, count, sizeof *entries);
        Definition *entry = &entries[count++];
        const char *at = line + strcspn(line, "\t");
        if (!read_number(&entry->start, &at) || !read_number(&entry->size, &at) ||
            entry->start + entry->size > dictionary->size)
            status = fail(err, "line %zu does not point into the dictionary", count);
    }
    qsort(entries, count, sizeof *entries, by_start);
    Charset charset = {0};
    if (status == 0)
        status = charset_open(&charset, "WINDOWS-1252", err); // the dictionary is ASCII but for three bytes
    Buffer text = {0};
    for (size_t i = 0; i < count && status == 0; i++) {
        if (i > 0 && by_start(&entries[i - 1], &entries[i]) == 0)
            continue;
        buffer_resize(&text, 0);
        size_t used = 0;
        status = charset_convert(&text, &used, &charset, dictionary->data + entries[i].start, entries[i].size, true)
                     ? sink_add(sink, text.data, text.size, err)
                     : fail(err, "the dictionary is corrupt at byte %zu", (size_t)entries[i].start + used);
    }
    charset_close(&charset);
    buffer_free(&text);
    free(entries);
    return status;
}

static int read_unpacked(Buffer *out, const char *path, Error *err)
{
    ByteStream *stream = NULL;
    int status = byte_stream_open(&stream, &(InputFile){.path = (char *)path}, NULL, err) < 0
                     ? -1
                     : byte_stream_read(stream, out, MAX_FILE_BYTES, err);
    byte_stream_close(stream);
    return status < 0 ? fail_within(err, "%s", path) : 0;
}

int sample_read(Corpus *corpus, Error *err)
{
    char *dir = find_dictionary();
    if (!dir && !(dir = fetch_dictionary(err)))
        return -1;
    char *index_path = xformat("%s/gcide.index", dir), *dictionary_path = xformat("%s/gcide.dict.dz", dir);
    Buffer index = {0}, dictionary = {0};
    Sink sink = {.corpus = corpus, .counts.files = 1};
    int status = read_unpacked(&index, index_path, err) < 0 ? -1 : read_unpacked(&dictionary, dictionary_path, err);
    if (status == 0 && add_entries(&sink, index.data, &dictionary, err) < 0)
        status = fail_within(err, "%s", index_path);
    corpus_take(corpus, &sink);
    buffer_free(&index);
    buffer_free(&dictionary);
    free(index_path);
    free(dictionary_path);
    free(dir);
    return status;
}

void sample_forecast(Forecast *out)
{
    char *dir = find_dictionary();
    forecast_add(out, dir ? dir : "the dict-gcide package", dir ? UNPACKED_BYTES : PACKAGE_BYTES, !dir);
    out->disk_bytes += SHARD_BYTES + (dir ? 0 : UNPACKED_BYTES);
    free(dir);
}
