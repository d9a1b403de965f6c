#include "cloud/ocean.h"

#include "base/file.h"
#include "base/http.h"
#include "base/memory.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define OUR_TAG "autoresearch-c"
enum { MAX_PAGES = 1000 };

static const Backoff patience = {.tries = 8, .first_seconds = 1, .longest_seconds = 120};

typedef struct {
    long status; // 0 if no whole reply came
    double retry_after;
    cJSON *body; // NULL if it was not JSON
} Reply;

int ocean_open(Ocean *out, const char *variable, Error *err)
{
    const char *token = env_text(variable), *url = env_text("DIGITALOCEAN_API_URL");
    if (!token)
        return fail(err, "%s is not set; make a token under API in DigitalOcean's control panel", variable);
    *out = (Ocean){.variable = variable};
    token += strspn(token, " \t\r\n");
    size_t length = 0;
    while (isgraph((unsigned char)token[length]))
        length++;
    if (!length || length >= sizeof out->token || token[length + strspn(token + length, " \t\r\n")])
        return fail(err, "%s must hold the token alone: one word of up to %zu characters", variable,
                    sizeof out->token - 1);
    memcpy(out->token, token, length);
    snprintf(out->url, sizeof out->url, "%s", url ? url : "https://api.digitalocean.com");
    for (size_t end = strlen(out->url); end && out->url[end - 1] == '/'; end--)
        out->url[end - 1] = '\0';
    return 0;
}

static int explain(const Reply *reply, const Ocean *ocean, const char *method, const char *path, Error *err)
{
    error_set(err, "DigitalOcean answered %s /v2/%s with %ld: %.300s", method, path, reply->status,
              json_string(reply->body, "message", "(no message)"));
    if (reply->status == 401 || reply->status == 403)
        error_set(err, "%s (check %s and its scopes)", err->message, ocean->variable);
    return -1;
}

// Fails for any status but 2xx. The caller releases out->body, also on failure.
static int call(Reply *out, const Ocean *ocean, const char *method, const char *path, const cJSON *body, Error *err)
{
    char *url = xformat("%s/v2/%s", ocean->url, path), *bearer = xformat("Authorization: Bearer %s", ocean->token);
    const char *headers[] = {bearer, "Content-Type: application/json", NULL};
    Buffer text = {0};
    if (body)
        json_append(&text, body);
    HttpRequest request = {.url = url, .method = method, .headers = headers, .body = text.data, .timeout_seconds = 60};
    HttpResponse response = {0};
    bool safe_to_repeat = strcmp(method, "POST") != 0;
    int status =
        safe_to_repeat ? http_send_retrying(&response, &request, patience, err) : http_send(&response, &request, err);
    *out = (Reply){0};
    if (status == 0) {
        *out = (Reply){response.status, http_retry_after(&response), NULL};
        json_parse(&out->body, response.body.data, response.body.size, &(Error){0});
        if (response.status / 100 != 2)
            status = explain(out, ocean, method, path, err);
    }
    http_response_free(&response);
    buffer_free(&text);
    free(bearer);
    free(url);
    return status;
}

// A rate limit is the one failure after which nothing can have been made. Releases `body`.
static int post(Reply *out, const Ocean *ocean, const char *path, cJSON *body, Error *err)
{
    Backoff backoff = patience;
    int status;
    while ((status = call(out, ocean, "POST", path, body, err)) < 0 && out->status == 429 &&
           backoff_wait(&backoff, out->retry_after))
        cJSON_Delete(out->body);
    cJSON_Delete(body);
    return status;
}

// Moves every page's items into `all`. Pages are counted here, so the token goes to no address that a reply names.
static int read_pages(cJSON *all, const Ocean *ocean, const char *kind, const char *filter, Error *err)
{
    for (int page = 1; page <= MAX_PAGES; page++) {
        char path[128];
        snprintf(path, sizeof path, "%s?%sper_page=200&page=%d", kind, filter, page);
        Reply reply;
        int status = call(&reply, ocean, "GET", path, NULL, err);
        cJSON *items = cJSON_GetObjectItem(reply.body, kind), *item;
        if (status == 0 && !cJSON_IsArray(items))
            status = fail(err, "DigitalOcean's reply to /v2/%s has no list of %s", path, kind);
        while (status == 0 && (item = cJSON_DetachItemFromArray(items, 0)))
            cJSON_AddItemToArray(all, item);
        bool more = json_string(json_get(json_get(reply.body, "links"), "pages"), "next", NULL) != NULL;
        cJSON_Delete(reply.body);
        if (status < 0 || !more)
            return status;
    }
    return fail(err, "DigitalOcean lists more than %d pages of %s", MAX_PAGES, kind);
}

int ocean_catalogue(cJSON **out, const Ocean *ocean, const char *kind, Error *err)
{
    *out = cJSON_CreateArray();
    return read_pages(*out, ocean, kind, "", err);
}

// Keeps only what is safe in a terminal, a path and ssh's arguments.
static void copy_word(char *out, size_t size, const char *text)
{
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || (length && (text[length] == '.' || text[length] == '-')))
        length++;
    snprintf(out, size, "%.*s", (int)length, text);
}

static int64_t read_id(const cJSON *json)
{
    return cJSON_IsNumber(json) && json->valuedouble > 0 && json->valuedouble < 0x1p53 ? (int64_t)json->valuedouble : 0;
}

static Droplet read_droplet(const cJSON *json)
{
    Droplet droplet = {.id = read_id(json_get(json, "id")),
                       .ours = json_lists(json, "tags", OUR_TAG),
                       .dollars_per_hour = json_number(json_get(json, "size"), "price_hourly", 0)};
    copy_word(droplet.name, sizeof droplet.name, json_string(json, "name", ""));
    copy_word(droplet.status, sizeof droplet.status, json_string(json, "status", ""));
    copy_word(droplet.size, sizeof droplet.size, json_string(json, "size_slug", ""));
    copy_word(droplet.region, sizeof droplet.region, json_string(json_get(json, "region"), "slug", ""));
    struct tm created = {0};
    if (strptime(json_string(json, "created_at", ""), "%Y-%m-%dT%H:%M:%S", &created))
        droplet.created_at = (double)timegm(&created);
    const cJSON *item, *networks = json_get(json_get(json, "networks"), "v4");
    cJSON_ArrayForEach(item, networks)
    {
        if (!droplet.address[0] && json_is(item, "type", "public"))
            copy_word(droplet.address, sizeof droplet.address, json_string(item, "ip_address", ""));
    }
    return droplet;
}

int ocean_list(Droplets *out, const Ocean *ocean, Error *err)
{
    *out = (Droplets){0};
    cJSON *all = cJSON_CreateArray(), *item;
    // A plain listing leaves out GPU droplets, and theirs cannot be filtered by tag.
    int status = read_pages(all, ocean, "droplets", "type=gpus&", err);
    if (status == 0)
        status = read_pages(all, ocean, "droplets", "", err);
    cJSON_ArrayForEach(item, all)
    {
        out->items = array_grow(out->items, out->count, sizeof *out->items);
        out->items[out->count++] = read_droplet(item);
    }
    cJSON_Delete(all);
    return status;
}

int ocean_get(Droplet *out, const Ocean *ocean, int64_t id, Error *err)
{
    Reply reply;
    char path[64];
    snprintf(path, sizeof path, "droplets/%" PRId64, id);
    int status = call(&reply, ocean, "GET", path, NULL, err);
    *out = read_droplet(json_get(reply.body, "droplet"));
    if (status == 0 && out->id != id)
        status = fail(err, "DigitalOcean's reply does not describe droplet %" PRId64, id);
    cJSON_Delete(reply.body);
    return reply.status == 404 ? 0 : status;
}

// Takes over `path`. What is not there is no failure.
static int delete_at(char *path, const Ocean *ocean, Error *err)
{
    Reply reply;
    int status = call(&reply, ocean, "DELETE", path, NULL, err);
    cJSON_Delete(reply.body);
    free(path);
    return reply.status == 404 ? 0 : status;
}

int ocean_delete(const Ocean *ocean, int64_t id, Error *err)
{
    return delete_at(xformat("droplets/%" PRId64, id), ocean, err);
}

int ocean_delete_volume(const Ocean *ocean, const char *id, Error *err)
{
    return delete_at(xformat("volumes/%s", id), ocean, err);
}

// Releases the reply's body. `described`: it had the new droplet or volume.
static CreateResult judge_creation(Reply *reply, const char *kind, bool described, Error *err)
{
    cJSON_Delete(reply->body);
    if (reply->status / 100 == 2 && described)
        return CREATE_DONE;
    if (reply->status / 100 == 2)
        error_set(err, "DigitalOcean's reply describes no %s", kind);
    if (reply->status == 422)
        return CREATE_UNAVAILABLE;
    return reply->status / 100 == 4 && reply->status != 408 ? CREATE_REFUSED : CREATE_UNKNOWN;
}

CreateResult ocean_create(Droplet *out, const Ocean *ocean, const DropletRequest *request, Error *err)
{
    cJSON *body = cJSON_CreateObject();
    cJSON_AddStringToObject(body, "name", request->name);
    cJSON_AddStringToObject(body, "size", request->size);
    cJSON_AddStringToObject(body, "image", request->image);
    cJSON_AddStringToObject(body, "region", request->region);
    cJSON_AddItemToArray(cJSON_AddArrayToObject(body, "volumes"), cJSON_CreateString(request->volume_id));
    cJSON_AddItemToArray(cJSON_AddArrayToObject(body, "ssh_keys"), cJSON_CreateString(request->key_fingerprint));
    cJSON_AddItemToArray(cJSON_AddArrayToObject(body, "tags"), cJSON_CreateString(OUR_TAG));
    cJSON_AddStringToObject(body, "user_data", request->user_data);
    Reply reply;
    post(&reply, ocean, "droplets", body, err);
    *out = read_droplet(json_get(reply.body, "droplet"));
    return judge_creation(&reply, "droplet", out->id, err);
}

static Volume read_volume(const cJSON *json)
{
    const cJSON *gib = json_get(json, "size_gigabytes");
    Volume volume = {.gib = cJSON_IsNumber(gib) ? gib->valueint : 0,
                     .droplet_id = read_id(cJSON_GetArrayItem(json_get(json, "droplet_ids"), 0)),
                     .ours = json_lists(json, "tags", OUR_TAG)};
    copy_word(volume.id, sizeof volume.id, json_string(json, "id", ""));
    copy_word(volume.name, sizeof volume.name, json_string(json, "name", ""));
    copy_word(volume.region, sizeof volume.region, json_string(json_get(json, "region"), "slug", ""));
    return volume;
}

int ocean_list_volumes(Volumes *out, const Ocean *ocean, Error *err)
{
    *out = (Volumes){0};
    cJSON *all = cJSON_CreateArray(), *item;
    int status = read_pages(all, ocean, "volumes", "", err);
    cJSON_ArrayForEach(item, all)
    {
        out->items = array_grow(out->items, out->count, sizeof *out->items);
        out->items[out->count++] = read_volume(item);
    }
    cJSON_Delete(all);
    return status;
}

CreateResult ocean_create_volume(Volume *volume, const Ocean *ocean, Error *err)
{
    cJSON *body = cJSON_CreateObject();
    cJSON_AddStringToObject(body, "name", volume->name);
    cJSON_AddStringToObject(body, "region", volume->region);
    cJSON_AddNumberToObject(body, "size_gigabytes", volume->gib);
    cJSON_AddStringToObject(body, "filesystem_type", "ext4");
    cJSON_AddStringToObject(body, "filesystem_label", "autoresearch");
    cJSON_AddItemToArray(cJSON_AddArrayToObject(body, "tags"), cJSON_CreateString(OUR_TAG));
    Reply reply;
    post(&reply, ocean, "volumes", body, err);
    copy_word(volume->id, sizeof volume->id, json_string(json_get(reply.body, "volume"), "id", ""));
    return judge_creation(&reply, "volume", volume->id[0], err);
}

int ocean_add_key(const Ocean *ocean, const char *fingerprint, const char *public_key, Error *err)
{
    char *path = xformat("account/keys/%s", fingerprint);
    Reply reply;
    int status = call(&reply, ocean, "GET", path, NULL, err);
    if (reply.status == 404) {
        cJSON *body = cJSON_CreateObject();
        cJSON_AddStringToObject(body, "name", OUR_TAG);
        cJSON_AddStringToObject(body, "public_key", public_key);
        cJSON_Delete(reply.body);
        status = post(&reply, ocean, "account/keys", body, err);
    }
    cJSON_Delete(reply.body);
    free(path);
    return status;
}

int ocean_check_narrow(const Ocean *ocean, Error *err)
{
    Reply reply;
    int status = call(&reply, ocean, "GET", "account/keys", NULL, err);
    cJSON_Delete(reply.body);
    if (status == 0)
        return fail(err,
                    "%s can do more than delete droplets, and would be stored on one; make a token with only the "
                    "scope droplet:delete and those that it requires",
                    ocean->variable);
    return reply.status == 403 ? 0 : -1;
}

// No call lists a token's scopes. So this asks to delete a droplet that it has just seen not to exist.
int ocean_check_may_delete(const Ocean *ocean, Error *err)
{
    Droplet oldest;
    if (ocean_get(&oldest, ocean, 1, err) < 0)
        return -1;
    return oldest.id ? 0 : ocean_delete(ocean, 1, err);
}
