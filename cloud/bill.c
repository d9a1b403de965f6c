#include "cloud/bill.h"

#include "base/clock.h"
#include "cloud/storage.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

double bill_so_far(const Droplet *droplet)
{
    return droplet->created_at ? droplet->dollars_per_hour * fmax(0, clock_wall() - droplet->created_at) / 3600 : 0;
}

static void describe_droplet(cJSON *json, const Droplet *droplet)
{
    cJSON_AddStringToObject(json, "name", droplet->name);
    cJSON_AddNumberToObject(json, "id", (double)droplet->id);
    cJSON_AddStringToObject(json, "status", droplet->status);
    cJSON_AddStringToObject(json, "size", droplet->size);
    cJSON_AddStringToObject(json, "region", droplet->region);
    cJSON_AddStringToObject(json, "address", droplet->address);
    cJSON_AddNumberToObject(json, "dollars_per_hour", droplet->dollars_per_hour);
    cJSON_AddNumberToObject(json, "dollars", bill_so_far(droplet));
}

static void describe_volume(cJSON *json, const Volume *volume)
{
    cJSON_AddStringToObject(json, "name", storage_label(volume->name));
    cJSON_AddStringToObject(json, "id", volume->id);
    cJSON_AddStringToObject(json, "region", volume->region);
    cJSON_AddNumberToObject(json, "gib", volume->gib);
    cJSON_AddBoolToObject(json, "attached", volume->droplet_id != 0);
    cJSON_AddNumberToObject(json, "dollars_per_month", storage_dollars_per_month(volume->gib));
}

static void print_json(const Droplets *droplets, const Volumes *volumes)
{
    cJSON *json = cJSON_CreateObject(), *list = cJSON_AddArrayToObject(json, "droplets");
    for (size_t i = 0; i < droplets->count; i++)
        if (droplets->items[i].ours)
            describe_droplet(json_add_item(list), &droplets->items[i]);
    list = cJSON_AddArrayToObject(json, "volumes");
    for (size_t i = 0; i < volumes->count; i++)
        if (volumes->items[i].ours)
            describe_volume(json_add_item(list), &volumes->items[i]);
    json_print(json);
    cJSON_Delete(json);
}

static void print_droplets(const Droplets *droplets)
{
    int shown = 0;
    for (size_t i = 0; i < droplets->count; i++) {
        const Droplet *d = &droplets->items[i];
        if (!d->ours)
            continue;
        if (!shown++)
            printf("%-24s %-7s %-22s %-6s %-15s %7s %9s\n", "NAME", "STATUS", "SIZE", "REGION", "ADDRESS", "$/HOUR",
                   "$ SO FAR");
        printf("%-24s %-7s %-22s %-6s %-15s %7.2f %9.2f\n", d->name, d->status, d->size, d->region, d->address,
               d->dollars_per_hour, bill_so_far(d));
    }
    if (!shown)
        puts("This account has no droplets that autoresearch made.");
}

static void print_volumes(const Volumes *volumes)
{
    int shown = 0;
    for (size_t i = 0; i < volumes->count; i++) {
        const Volume *v = &volumes->items[i];
        if (!v->ours)
            continue;
        if (!shown++)
            printf("\n%-24s %-6s %5s %8s\n", "VOLUME OF", "REGION", "GIB", "$/MONTH");
        printf("%-24s %-6s %5d %8.2f  %s\n", storage_label(v->name), v->region, v->gib,
               storage_dollars_per_month(v->gib), v->droplet_id ? "in use" : "waits for `cloud fetch` or `discard`");
    }
}

int bill_print(const Ocean *ocean, bool as_json, Error *err)
{
    Droplets droplets;
    Volumes volumes = {0};
    int status = ocean_list(&droplets, ocean, err);
    if (status == 0 && !as_json)
        print_droplets(&droplets);
    if (status == 0)
        status = ocean_list_volumes(&volumes, ocean, err);
    if (status == 0 && as_json)
        print_json(&droplets, &volumes);
    else if (status == 0)
        print_volumes(&volumes);
    free(volumes.items);
    free(droplets.items);
    return status;
}
