// This computer's half of cloud/guard.sh, by which a droplet deletes itself.
#pragma once

#include "cloud/remote.h"
#include "cloud/rental.h"

#define DELETE_TOKEN_VARIABLE "DIGITALOCEAN_DELETE_TOKEN"

enum {
    GUARD_DEFAULT_HOURS = 24, // for a job that names no hours
    GUARD_SPARE_HOURS = 2,    // beside a job's own: for booting, building, downloading and collecting
    GUARD_IDLE_HOURS = 1,
};

// The token that the droplet gets. Fails unless it may delete droplets, and is no wider than that.
int guard_open_token(Ocean *out, const Ocean *ocean, Error *err);
// Adds to a cloud-init configuration what runs the guard, and resumes the job, from every boot on.
void guard_configure(cJSON *config, const Rental *rental, const Ocean *deleter, double hours);
// Gives the droplet the rental's deadline, and prints it. Fails unless the guard there reaches the API.
int guard_set_deadline(const Remote *remote, const Rental *rental, Error *err);
// Before a job of that many hours (0: unknown) starts: moves a deadline that the user did not choose, so that it fits.
int guard_make_room(const Remote *remote, Rental *rental, double job_hours, Error *err);
