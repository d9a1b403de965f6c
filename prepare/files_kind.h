// What a file is, by its name and by its beginning.
#pragma once

#include "prepare/files.h"

// Whether the name, less .gz or .zst, has one of these endings. Each has a space after it: "csv tsv ".
bool name_has_ending(const char *path, const char *endings);
bool name_is_source(const char *path);
bool name_is_page(const char *path);  // Markdown, HTML and the like
bool name_is_asset(const char *path); // a picture, a sound, weights or compiled code: no corpus is lost with it
bool name_is_hub_metadata(const char *path);
