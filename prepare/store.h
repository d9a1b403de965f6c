// What a dataset's folder keeps. Nothing there is replaced unless the user says so, and even then the earlier version
// stays (data/versions.h) until the user forgets it.
#pragma once

#include "data/versions.h"

#define DRAFT_FILE "draft.json"

// Waits for any other process that is changing the folder, and returns a descriptor whose closing ends the lock.
int store_lock(const char *dir, Error *err);
// Fails, saying what differs, if the folder holds a dataset of another recipe.
int store_check_recipe(const char *name, const char *dir, const Recipe *recipe, Error *err);
// Fails if the manifest is damaged and this tokenizer is new to the folder, as the text is then another.
int store_check_tokenizer(const char *name, const char *dir, const Manifest *manifest, Error *err);
// Whether the two have one tokenizer, and the same shard wherever both have one.
bool store_manifests_agree(const Manifest *a, const Manifest *b);
// Makes `manifest` the current version, and removes the files that no version uses. Unless `replace`, it must hold all
// that the current one does.
int store_commit(const char *name, const char *dir, const Manifest *manifest, bool replace, Error *err);

// The bytes of the shards that this earlier version alone uses.
int64_t store_bytes_of(const Manifest *current, Versions earlier, size_t index);
// Deletes the earlier version whose hash starts with `hash`.
int store_forget(const char *name, const char *hash, Error *err);
