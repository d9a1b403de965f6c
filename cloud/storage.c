#include "cloud/storage.h"

#include "base/clock.h"
#include "base/text.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DETACH_SECONDS = 180 };

double storage_dollars_per_month(int gib)
{
    return 0.10 * gib;
}

const char *storage_label(const char *volume_name)
{
    return volume_name + (text_starts_with(volume_name, VOLUME_PREFIX) ? strlen(VOLUME_PREFIX) : 0);
}

// By its whole name if that is known, since tags are added after creation.
static int find(Volume *out, const char *name, const Rental *rental, const Ocean *ocean, Error *err)
{
    Volume found = {0};
    Volumes all;
    int status = ocean_list_volumes(&all, ocean, err);
    for (size_t i = 0; status == 0 && i < all.count; i++) {
        const Volume *volume = &all.items[i];
        if (name[0] ? strcmp(volume->name, name) != 0
                    : !volume->ours || !rental_names(rental, storage_label(volume->name)))
            continue;
        if (found.id[0])
            status = fail(err, "both %s and %s left a volume; give one in full as --name", storage_label(found.name),
                          storage_label(volume->name));
        found = *volume;
    }
    free(all.items);
    *out = found;
    return status;
}

int storage_find(Volume *out, const Rental *rental, const Ocean *ocean, Error *err)
{
    return find(out, rental->volume, rental, ocean, err);
}

int storage_wait_until_free(Volume *volume, const Ocean *ocean, Error *err)
{
    double give_up_at = clock_now() + DETACH_SECONDS, pause = 0.25;
    while (volume->droplet_id) {
        if (clock_now() > give_up_at)
            return fail(err, "the volume %s is still attached to a droplet", volume->name);
        clock_sleep(pause);
        pause = fmin(2 * pause, 10);
        if (find(volume, volume->name, NULL, ocean, err) < 0)
            return -1;
    }
    return 0;
}

int storage_drop(const Rental *rental, const Ocean *ocean, Error *err)
{
    Volume volume;
    if (!rental->volume[0])
        return 0;
    if (storage_find(&volume, rental, ocean, err) == 0 && storage_wait_until_free(&volume, ocean, err) == 0 &&
        (!volume.id[0] || ocean_delete_volume(ocean, volume.id, err) == 0))
        return 0;
    return fail_within(err, "a volume may still be billed; `autoresearch cloud discard --name %s --force` deletes it",
                       storage_label(rental->volume));
}

int storage_discard(const Rental *rental, const Ocean *ocean, bool force, Error *err)
{
    Volume volume;
    if (storage_find(&volume, rental, ocean, err) < 0)
        return -1;
    const char *label = storage_label(volume.name);
    if (!volume.id[0])
        return fail(err, "no droplet named '%s' left a volume; `autoresearch cloud list` shows those that did",
                    rental->name);
    if (volume.droplet_id)
        return fail(err, "a droplet is using the volume of %s; `autoresearch cloud destroy` ends that", label);
    if (!force)
        return fail(err,
                    "the volume of %s may hold the only copy of its results. `autoresearch cloud fetch --name %s` "
                    "brings them home and then deletes it; --force deletes it unread",
                    label, label);
    if (ocean_delete_volume(ocean, volume.id, err) < 0)
        return -1;
    printf("Deleted the volume of %s. Its billing has ended.\n", label);
    return 0;
}

void storage_print_reminder(const char *volume_name, int gib)
{
    const char *label = storage_label(volume_name);
    printf("What %s left is kept on a volume, at $%.2f a month. `autoresearch cloud fetch --name %s` brings it home "
           "and deletes the volume; `discard` only deletes it.\n",
           label, storage_dollars_per_month(gib), label);
}

int storage_remind(const Ocean *ocean, Error *err)
{
    Volumes all;
    int status = ocean_list_volumes(&all, ocean, err);
    for (size_t i = 0; status == 0 && i < all.count; i++)
        if (all.items[i].ours && !all.items[i].droplet_id)
            storage_print_reminder(all.items[i].name, all.items[i].gib);
    free(all.items);
    return status;
}
