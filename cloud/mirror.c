#include "cloud/mirror.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/sha256.h"
#include "base/text.h"
#include "cloud/remote.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define SUMS_FILE "SHA256SUMS"
#define BUNDLE_FILE "lab.bundle"
enum { MAX_SUMS_BYTES = 1 << 28 };

// Files and refs are both listed as lines of a hash, blanks and a name.
typedef struct {
    Words hashes, names;
} Listing;

static void listing_parse(Listing *out, Buffer *text)
{
    char *rest = text->data;
    for (char *line; (line = strsep(&rest, "\n"));) {
        char *name = strchr(line, ' ');
        if (!name)
            continue;
        *name++ = '\0';
        words_add(&out->hashes, line);
        words_add(&out->names, name + (*name == ' '));
    }
    buffer_free(text);
}

// NULL if the name is not listed.
static const char *listing_hash(const Listing *listing, const char *name)
{
    for (size_t i = 0; i < listing->names.count; i++)
        if (strcmp(listing->names.items[i], name) == 0)
            return listing->hashes.items[i];
    return NULL;
}

static bool listing_has(const Listing *listing, const char *name, const char *hash)
{
    const char *listed = listing_hash(listing, name);
    return listed && strcmp(listed, hash) == 0;
}

static void listing_free(Listing *listing)
{
    words_free(&listing->hashes);
    words_free(&listing->names);
}

// Empty if the folder has no list.
static Listing read_sums(const char *dir)
{
    Listing sums = {0};
    Buffer text = {0};
    Error absent;
    char *path = xformat("%s/" SUMS_FILE, dir);
    if (file_read(&text, path, MAX_SUMS_BYTES, &absent) < 0)
        buffer_free(&text);
    listing_parse(&sums, &text);
    free(path);
    return sums;
}

static bool read_refs(Listing *out, const char *dir, const char *const *argv)
{
    Buffer text = {0};
    Error ignored;
    bool read = run_tool(&text, dir, argv, &ignored) == 0;
    listing_parse(out, &text);
    return read;
}

static bool begins_with_file(const char *path, const Mapping *start)
{
    Mapping whole = {0};
    Error ignored;
    bool begins = file_map(&whole, path, &ignored) == 0 && whole.size >= start->size &&
                  (!start->size || memcmp(whole.data, start->data, start->size) == 0);
    file_unmap(&whole);
    return begins;
}

static bool may_replace(const char *name, const char *mirror, const char *snapshot, const Listing *last,
                        const Listing *next)
{
    char *path = xformat("%s/%s", mirror, name), *incoming = xformat("%s/%s", snapshot, name);
    struct stat ours, theirs;
    Mapping file = {0};
    Error ignored;
    bool may = lstat(path, &ours) < 0 ||
               (lstat(incoming, &theirs) == 0 && ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino);
    if (!may && S_ISREG(ours.st_mode) && file_map(&file, path, &ignored) == 0) {
        Digest hash = sha256_of(file.data, file.size);
        may = listing_has(last, name, hash.hex) || listing_has(next, name, hash.hex);
        // A journal only grows, unless the machine's lab was begun anew.
        if (may && text_ends_with(name, "/journal.jsonl"))
            may = begins_with_file(incoming, &file);
    }
    file_unmap(&file);
    free(incoming);
    free(path);
    return may;
}

static bool files_allow(const char *mirror, const char *snapshot)
{
    Listing last = read_sums(mirror), next = read_sums(snapshot);
    bool allow = last.names.count > 0;
    // A hash that begins with a backslash goes with a name that is escaped.
    for (size_t i = 0; allow && i < next.names.count; i++)
        allow = next.hashes.items[i][0] != '\\' && may_replace(next.names.items[i], mirror, snapshot, &last, &next);
    // A checkpoint that the machine no longer has must be neither lost nor taken for the new best's.
    for (size_t i = 0; allow && i < last.names.count; i++) {
        const char *name = last.names.items[i];
        if (text_ends_with(name, "/best.safetensors") || text_ends_with(name, "/journal.jsonl"))
            allow = listing_hash(&next, name) != NULL;
    }
    listing_free(&next);
    listing_free(&last);
    return allow;
}

static bool refs_allow(const char *mirror, const char *snapshot)
{
    const char *heads[] = {"git", "bundle", "list-heads", BUNDLE_FILE, NULL};
    const char *refs[] = {"git", "--git-dir=.git", "for-each-ref", "--format=%(objectname) %(refname)", NULL};
    Listing last = {0}, next = {0}, now = {0};
    bool allow = read_refs(&last, mirror, heads) && read_refs(&next, snapshot, heads) && read_refs(&now, mirror, refs);
    for (size_t i = 0; allow && i < now.names.count; i++) {
        const char *name = now.names.items[i], *hash = now.hashes.items[i];
        allow = !listing_hash(&next, name) || listing_has(&next, name, hash) || listing_has(&last, name, hash);
    }
    listing_free(&now);
    listing_free(&next);
    listing_free(&last);
    return allow;
}

bool mirror_can_take(const char *mirror, const char *snapshot)
{
    return !path_exists(mirror) || (files_allow(mirror, snapshot) && refs_allow(mirror, snapshot));
}

// git checks every object as it unpacks it.
int mirror_take(const char *mirror, const char *snapshot, Error *err)
{
    char *bundle = xformat("%s/" BUNDLE_FILE, snapshot), *from = xformat("%s/", snapshot);
    const char *const *steps[] = {
        (const char *[]){"git", "init", "--quiet", NULL},
        (const char *[]){"git", "fetch", "--quiet", "--no-prune", "--update-head-ok", bundle, "+refs/*:refs/*", NULL},
        (const char *[]){"rsync", "--recursive", "--times", "--checksum", "--delay-updates", from, ".", NULL},
        (const char *[]){"sync", "--file-system", ".", NULL},
    };
    int status = dir_make(mirror, err);
    for (size_t i = 0; status == 0 && i < COUNT_OF(steps); i++)
        status = run_tool(NULL, mirror, steps[i], err);
    free(from);
    free(bundle);
    return status;
}
