// The calls to DigitalOcean's API v2 that renting a droplet takes. No message holds a token.
#pragma once

#include "base/json.h"

#include <stdint.h>

#define OCEAN_TOKEN_VARIABLE "DIGITALOCEAN_ACCESS_TOKEN"

typedef struct {
    char url[512]; // without /v2
    char token[512];
    const char *variable; // that the token came from
} Ocean;

typedef struct {
    int64_t id; // 0: there is no such droplet
    char name[256], status[16], size[64], region[16];
    char address[16]; // public IPv4; empty until it has one
    double dollars_per_hour, created_at;
    bool ours; // it has the tag that ocean_create gives
} Droplet;

typedef struct {
    Droplet *items;
    size_t count;
} Droplets;

typedef struct {
    char id[40]; // empty: there is no such volume
    char name[72], region[16];
    int gib;
    int64_t droplet_id; // that it is attached to, or 0
    bool ours;          // it has the tag that ocean_create_volume gives
} Volume;

typedef struct {
    Volume *items;
    size_t count;
} Volumes;

typedef struct {
    const char *name, *size, *image, *region;
    const char *key_fingerprint, *user_data, *volume_id;
} DropletRequest;

typedef enum {
    CREATE_DONE,
    CREATE_UNAVAILABLE, // 422: not in this region, or not for this account
    CREATE_REFUSED,
    CREATE_UNKNOWN, // the reply was lost, so the droplet may exist
} CreateResult;

// Takes the token from `variable`, and the address from DIGITALOCEAN_API_URL if that is set.
int ocean_open(Ocean *out, const char *variable, Error *err);
// The array of all "sizes" or "regions", which the caller releases, also on failure.
int ocean_catalogue(cJSON **out, const Ocean *ocean, const char *kind, Error *err);
// The account's droplets, with and without GPUs. The caller frees out->items, also on failure.
int ocean_list(Droplets *out, const Ocean *ocean, Error *err);
int ocean_get(Droplet *out, const Ocean *ocean, int64_t id, Error *err);
// Repeats the request only after a rate limit. `err` is set unless the result is CREATE_DONE.
CreateResult ocean_create(Droplet *out, const Ocean *ocean, const DropletRequest *request, Error *err);
// A droplet that is already gone is fine.
int ocean_delete(const Ocean *ocean, int64_t id, Error *err);
// The caller frees out->items, also on failure.
int ocean_list_volumes(Volumes *out, const Ocean *ocean, Error *err);
// Makes a volume with the name, region and size in *volume, formatted with the label that cloud/guard.sh mounts.
CreateResult ocean_create_volume(Volume *volume, const Ocean *ocean, Error *err);
int ocean_delete_volume(const Ocean *ocean, const char *id, Error *err);
// Adds a public key to the account, unless it has one with that MD5 fingerprint.
int ocean_add_key(const Ocean *ocean, const char *fingerprint, const char *public_key, Error *err);
// Fails unless the token is valid and is denied the account's ssh keys, as one that can only delete droplets is.
int ocean_check_narrow(const Ocean *ocean, Error *err);
// Fails unless the token may read and delete droplets. It deletes none.
int ocean_check_may_delete(const Ocean *ocean, Error *err);
