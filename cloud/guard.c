#include "cloud/guard.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GUARD_DIR "/root/" REMOTE_DIR "/guard"
#define START_GUARD "bash " GUARD_DIR "/guard.sh start"

extern const char guard_script_text[];

int guard_open_token(Ocean *out, const Ocean *ocean, Error *err)
{
    if (!env_text(DELETE_TOKEN_VARIABLE))
        return fail(err, DELETE_TOKEN_VARIABLE
                    " is not set. A droplet needs it to delete itself when it is forgotten. Under API in "
                    "DigitalOcean's control panel, make a second token with only the scope droplet:delete");
    if (ocean_open(out, DELETE_TOKEN_VARIABLE, err) < 0)
        return -1;
    if (strcmp(out->token, ocean->token) == 0)
        return fail(err, DELETE_TOKEN_VARIABLE " is your main token; make one with only the scope droplet:delete");
    return ocean_check_narrow(out, err) < 0 ? -1 : ocean_check_may_delete(out, err);
}

static void add_file(cJSON *files, const char *path, const char *mode, const char *content)
{
    cJSON *file = json_add_item(files);
    cJSON_AddStringToObject(file, "path", path);
    cJSON_AddStringToObject(file, "permissions", mode);
    cJSON_AddStringToObject(file, "content", content);
}

void guard_configure(cJSON *config, const Rental *rental, const Ocean *deleter, double hours)
{
    cJSON *files = cJSON_AddArrayToObject(config, "write_files");
    char *order = xformat("%s\n%s\n%.0f\n%.0f\n", deleter->url, rental->droplet_name, ceil(3600 * hours),
                          ceil(3600 * rental->idle_hours));
    add_file(files, GUARD_DIR "/token", "0600", deleter->token);
    add_file(files, GUARD_DIR "/order", "0600", order);
    add_file(files, GUARD_DIR "/guard.sh", "0700", guard_script_text);
    add_file(files, "/var/lib/cloud/scripts/per-boot/autoresearch", "0755",
             "#!/bin/sh\nexport HOME=/root\n" START_GUARD "\n[ ! -f /root/" REMOTE_SCRIPT " ] || "
             "printf 'boot\\0' | bash /root/" REMOTE_SCRIPT "\n");
    // For a guard that was killed, and a cloud-init that hangs before its scripts.
    add_file(files, "/etc/cron.d/autoresearch", "0644", "* * * * * root " START_GUARD "\n");
    free(order);
}

// The time left is sent, not the date, since the two clocks may differ.
int guard_set_deadline(const Remote *remote, const Rental *rental, Error *err)
{
    char *id = xformat("%" PRId64, rental->id), *left = xformat("%.0f", rental->deadline - clock_wall());
    int status = remote_call(NULL, remote, WORDS("deadline", id, left), err);
    if (status == 0)
        printf("Self-destruct is set for %s, or for when the droplet has been idle for %g h.\n",
               clock_timestamp(rental->deadline).text, rental->idle_hours);
    free(left);
    free(id);
    return status;
}

int guard_make_room(const Remote *remote, Rental *rental, double job_hours, Error *err)
{
    double job_ends_at = clock_wall() + 3600 * job_hours;
    if (!rental->deadline_chosen && job_ends_at + 1800 > rental->deadline) {
        rental->deadline = job_ends_at + 3600 * GUARD_SPARE_HOURS;
        return guard_set_deadline(remote, rental, err) < 0 ? -1 : rental_save(rental, err);
    }
    printf("The job is stopped at %s, if it still runs then.\n", clock_timestamp(rental->deadline).text);
    return 0;
}
