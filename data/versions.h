// What a dataset was before it was replaced or extended. Each earlier manifest stays in the folder as
// version-HASH.json, with the files that it lists, so that a tag or a checkpoint can go on with the data that it began
// with.
#pragma once

#include "data/manifest.h"

typedef struct {
    Manifest *items;
    size_t count;
    bool unreadable; // there is another, which this program cannot read
} Versions;

// Release the result with versions_free.
Versions versions_load(const char *dir);
void versions_free(Versions *versions);
// The one whose hash starts with `hash`. `name` is the dataset's, for the message.
int versions_find(size_t *out, Versions versions, const char *name, const char *hash, Error *err);
int version_save(const Manifest *manifest, const char *dir, Error *err);
// Removes the manifest alone. A missing one is fine.
int version_remove(const Manifest *manifest, const char *dir, Error *err);
