#include "prepare/readers/files.h"

#include "base/memory.h"

#include <errno.h>
#include <fnmatch.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static bool pattern_matches(const char *pattern, const char *path)
{
    char *plain = xstrdup(pattern + (strncmp(pattern, "./", 2) == 0 ? 2 : 0)), *names = xstrdup(path), *rest = NULL;
    size_t length = strlen(plain);
    if (length && plain[length - 1] == '/')
        plain[length - 1] = '\0';
    bool matches = false;
    if (strchr(plain, '/')) // * crosses slashes here, and **/ may also stand for no folder at all
        matches = fnmatch(plain, path, FNM_LEADING_DIR) == 0 ||
                  (strncmp(plain, "**/", 3) == 0 && fnmatch(plain + 3, path, FNM_LEADING_DIR) == 0);
    else
        for (char *name = strtok_r(names, "/", &rest); name && !matches; name = strtok_r(NULL, "/", &rest))
            matches = fnmatch(plain, name, 0) == 0;
    free(plain);
    free(names);
    return matches;
}

static bool any_matches(const char *const *patterns, const char *path)
{
    for (; patterns && *patterns; patterns++)
        if (pattern_matches(*patterns, path))
            return true;
    return false;
}

bool patterns_allow(Patterns patterns, const char *relative_path)
{
    bool included = !patterns.include || !patterns.include[0] || any_matches(patterns.include, relative_path);
    return included && !any_matches(patterns.exclude, relative_path);
}

static void add_file(InputFiles *inputs, const char *path, int64_t size, size_t folder, size_t root_length)
{
    inputs->items = array_grow(inputs->items, inputs->count, sizeof *inputs->items);
    inputs->items[inputs->count++] =
        (InputFile){.path = xstrdup(path), .size = size, .folder = folder, .root_length = root_length};
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

// Links to files are followed, as a hub's snapshot is made of them. Links to folders are not: lib64 -> lib would double
// a corpus.
static int visit(InputFiles *inputs, size_t folder, FTS *walk, FTSENT *entry, const char *relative, Patterns patterns,
                 Error *err)
{
    if (entry->fts_level > 0 && (entry->fts_name[0] == '.' || any_matches(patterns.exclude, relative))) {
        fts_set(walk, entry, FTS_SKIP);
        return 0;
    }
    if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR)
        return fail(err, "cannot read %s: %s; --exclude leaves it out", entry->fts_path, strerror(entry->fts_errno));
    struct stat info;
    if (entry->fts_info != FTS_D && entry->fts_info != FTS_DP && patterns_allow(patterns, relative) &&
        stat(entry->fts_path, &info) == 0 && S_ISREG(info.st_mode))
        add_file(inputs, entry->fts_path, info.st_size, folder, (size_t)(relative - entry->fts_path));
    return 0;
}

static int add_folder(InputFiles *inputs, const char *path, Patterns patterns, Error *err)
{
    char *roots[] = {(char *)path, NULL};
    FTS *walk = fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR | FTS_NOSTAT, by_name);
    if (!walk)
        return fail_errno(err, "cannot read %s", path);
    int status = 0;
    size_t folder = inputs->count + 1;
    for (FTSENT *entry = NULL; status == 0 && (entry = fts_read(walk));) {
        const char *relative = entry->fts_path + strnlen(entry->fts_path, strlen(path));
        status = visit(inputs, folder, walk, entry, relative + strspn(relative, "/"), patterns, err);
    }
    if (status == 0 && errno)
        status = fail_errno(err, "cannot read %s", path);
    fts_close(walk);
    return status;
}

int input_files_add(InputFiles *inputs, const char *path, Patterns patterns, Error *err)
{
    struct stat info;
    if (stat(path, &info) < 0)
        return fail_errno(err, "cannot read %s", path);
    if (S_ISDIR(info.st_mode))
        return add_folder(inputs, path, patterns, err);
    add_file(inputs, path, info.st_size, 0, 0);
    return 0;
}

void input_files_free(InputFiles *inputs)
{
    for (size_t i = 0; i < inputs->count; i++)
        free(inputs->items[i].path);
    free(inputs->items);
    *inputs = (InputFiles){0};
}
