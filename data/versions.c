#include "data/versions.h"

#include "base/memory.h"
#include "base/text.h"

#include <dirent.h>
#include <stdlib.h>

#define VERSION_PREFIX "version-"

static int is_version(const struct dirent *entry)
{
    return text_starts_with(entry->d_name, VERSION_PREFIX) && text_ends_with(entry->d_name, ".json");
}

Versions versions_load(const char *dir)
{
    Versions versions = {0};
    struct dirent **files = NULL;
    int count = scandir(dir, &files, is_version, alphasort);
    for (int i = 0; i < count; i++) {
        Manifest manifest;
        Error ignored;
        if (manifest_load(&manifest, dir, files[i]->d_name, &ignored) == 0) {
            versions.items = array_grow(versions.items, versions.count, sizeof manifest);
            versions.items[versions.count++] = manifest;
        } else {
            versions.unreadable = true;
        }
        free(files[i]);
    }
    free(files);
    return versions;
}

void versions_free(Versions *versions)
{
    for (size_t i = 0; i < versions->count; i++)
        manifest_free(&versions->items[i]);
    free(versions->items);
    *versions = (Versions){0};
}

int versions_find(size_t *out, Versions versions, const char *name, const char *hash, Error *err)
{
    size_t matches = 0;
    for (size_t i = 0; i < versions.count; i++) {
        if (text_starts_with(manifest_hash(&versions.items[i]).hex, hash)) {
            *out = i;
            matches++;
        }
    }
    if (matches == 1)
        return 0;
    return fail(err, "dataset %s has %s whose hash starts with %.16s; `autoresearch prepare --list` shows its versions",
                name, matches ? "several versions" : "no version", hash);
}

static char *file_name(const Manifest *manifest)
{
    return xformat(VERSION_PREFIX "%.16s.json", manifest_hash(manifest).hex);
}

int version_save(const Manifest *manifest, const char *dir, Error *err)
{
    char *file = file_name(manifest);
    int status = manifest_save(manifest, dir, file, err);
    free(file);
    return status;
}

int version_remove(const Manifest *manifest, const char *dir, Error *err)
{
    char *file = file_name(manifest), *path = xformat("%s/%s", dir, file);
    int status = path_remove(path, err);
    free(path);
    free(file);
    return status;
}
