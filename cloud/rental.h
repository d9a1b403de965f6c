// What this computer remembers of a droplet that it asked for, in a folder of the XDG configuration folder: the record,
// and the ssh keys of both ends. The record is written before the request, so no droplet is ever unaccounted for.
#pragma once

#include "base/sha256.h"
#include "cloud/ocean.h"

#include <limits.h>

#define VOLUME_PREFIX "results-" // and then the name of the droplet that it was made for
enum { RENTAL_NAME_MAX = 48, RENTAL_SUFFIX_LENGTH = 7 };

typedef struct {
    char name[RENTAL_NAME_MAX + 1]; // the user's
    char dir[PATH_MAX];
    // The name, a dash and six random digits: how the droplet is found after a lost reply. Empty without a record.
    char droplet_name[RENTAL_NAME_MAX + RENTAL_SUFFIX_LENGTH + 1];
    double requested_at;
    Digest token_hash; // of the token that asked: another account's would not see the droplet
    int64_t id;        // 0 until it has been seen
    char address[16];
    bool reached; // it has answered over ssh, so it may hold results
    char volume[72];
    bool fetching; // the volume is an earlier droplet's, and this one is only to read it
    double deadline, idle_hours;
    bool deadline_chosen; // by the user
} Rental;

// Checks the name and reads its record, if there is one.
int rental_load(Rental *out, const char *name, Error *err);
// Keeps other commands from changing the rental until the returned descriptor is closed, and reads the record again.
int rental_lock(Rental *rental, Error *err);
// Starts a record in memory, with a new droplet name and a new host key. That key is added to `config`, the droplet's
// cloud-init configuration, so even the first connection is checked.
int rental_begin(Rental *rental, cJSON *config, const Ocean *ocean, Error *err);
int rental_save(const Rental *rental, Error *err);
int rental_forget(Rental *rental, Error *err);
// True for this rental's name, with any suffix or none.
bool rental_names(const Rental *rental, const char *droplet_name);

// The files that ssh needs. The caller frees the paths.
char *rental_known_hosts(const Rental *rental);
char *rental_identity(void); // one key for all of this user's droplets
// Makes that key if it is missing, and adds it to the account.
int rental_register_identity(char fingerprint[48], const Ocean *ocean, Error *err);
