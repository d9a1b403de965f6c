#include "prepare/hub/hub.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/progress.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_REDIRECTS = 10, STALL_SECONDS = 30 };

char *hub_endpoint(void)
{
    const char *chosen = env_text("HF_ENDPOINT");
    char *endpoint = xstrdup(chosen ? chosen : "https://huggingface.co");
    for (size_t length = strlen(endpoint); length && endpoint[length - 1] == '/';)
        endpoint[--length] = '\0';
    return endpoint;
}

char *url_resolve(const char *base, const char *reference)
{
    CURLU *parts = curl_url();
    char *joined = NULL, *copy = NULL;
    if (!curl_url_set(parts, CURLUPART_URL, base, 0) && !curl_url_set(parts, CURLUPART_URL, reference, 0) &&
        !curl_url_get(parts, CURLUPART_URL, &joined, 0))
        copy = xstrdup(joined);
    curl_free(joined);
    curl_url_cleanup(parts);
    return copy;
}

// Whether scheme, host and port are all the same.
static bool url_same_origin(const char *a, const char *b)
{
    static const CURLUPart compared[] = {CURLUPART_SCHEME, CURLUPART_HOST, CURLUPART_PORT};
    CURLU *first = curl_url(), *second = curl_url();
    bool same = !curl_url_set(first, CURLUPART_URL, a, 0) && !curl_url_set(second, CURLUPART_URL, b, 0);
    for (size_t i = 0; i < COUNT_OF(compared) && same; i++) {
        char *one = NULL, *other = NULL;
        same = !curl_url_get(first, compared[i], &one, CURLU_DEFAULT_PORT) &&
               !curl_url_get(second, compared[i], &other, CURLU_DEFAULT_PORT) && strcasecmp(one, other) == 0;
        curl_free(one);
        curl_free(other);
    }
    curl_url_cleanup(first);
    curl_url_cleanup(second);
    return same;
}

// A token pasted with its line end must not end the header early.
static char *authorization_for(const char *url)
{
    const char *token = env_text("HF_TOKEN");
    char *endpoint = hub_endpoint();
    bool allowed = token && url_same_origin(url, endpoint);
    free(endpoint);
    if (!allowed)
        return NULL;
    token += strspn(token, " \t\r\n");
    return xformat("Authorization: Bearer %.*s", (int)strcspn(token, " \t\r\n"), token);
}

static int send_once(HttpResponse *response, HttpRequest request, const char *range, Error *err)
{
    char *authorization = authorization_for(request.url), *range_line = range ? xformat("Range: %s", range) : NULL;
    const char *headers[4] = {"Accept-Encoding: identity"};
    size_t count = 1;
    if (authorization)
        headers[count++] = authorization;
    headers[count] = range_line;
    request.headers = headers;
    request.stall_seconds = STALL_SECONDS;
    int status = http_send(response, &request, err);
    free(authorization);
    free(range_line);
    return status;
}

static const char *advice_for(long status, const char *code)
{
    if (strcmp(code, "GatedRepo") == 0)
        return "; accept the dataset's terms on its page, and set HF_TOKEN";
    if (status == 401 || status == 403 || strcmp(code, "RepoNotFound") == 0)
        return env_text("HF_TOKEN") ? "; check the name, and that HF_TOKEN is valid and may read it"
                                    : "; check the name, and set HF_TOKEN if the dataset is private or gated";
    if (strcmp(code, "RevisionNotFound") == 0)
        return "; if the dataset's history was rewritten, --rebuild starts from its newest commit";
    if (status == 429)
        return env_text("HF_TOKEN") ? "; try again in five minutes"
                                    : "; try again in five minutes, or set HF_TOKEN for a higher limit";
    return "";
}

// The server's own words are left out, as they could repeat the token.
static int explain_status(HttpResponse *response, const char *url, Error *err)
{
    HttpHost host;
    if (http_host(&host, url, err) < 0)
        return -1;
    char *code = http_header(response, "X-Error-Code");
    response->passing = http_status_passing(response);
    error_set(err, "%s answered HTTP %ld%s%.20s%s", host.name, response->status, code ? " " : "", code ? code : "",
              advice_for(response->status, code ? code : ""));
    free(code);
    return -1;
}

// A HEAD asks for the hub's own headers, and so stops where a redirect would leave it.
static bool has_metadata(const HttpResponse *response, const HttpRequest *request)
{
    char *commit = request->method ? http_header(response, "X-Repo-Commit") : NULL;
    bool found = commit && response->status < 400;
    free(commit);
    return found;
}

int hub_send(HttpResponse *response, HttpRequest request, const char *range, Error *err)
{
    char *url = xstrdup(request.url);
    int status = 0;
    for (int hops = 0; status == 0; hops++) {
        request.url = url;
        status = send_once(response, request, range, err);
        if (status < 0 || response->status / 100 == 2 || has_metadata(response, &request))
            break;
        char *location = response->status / 100 == 3 ? http_header(response, "Location") : NULL;
        char *next = location ? url_resolve(url, location) : NULL;
        if (!next)
            status = explain_status(response, url, err);
        else if (hops == MAX_REDIRECTS)
            status = fail(err, "the hub redirected more than %d times", MAX_REDIRECTS);
        free(location);
        free(url);
        url = next;
    }
    free(url);
    return status;
}

Backoff hub_backoff(int tries)
{
    // The hub's limits are for five minutes at a time.
    return (Backoff){.tries = tries, .first_seconds = 0.25, .longest_seconds = 330};
}

// RateLimit: "resolvers";r=0;t=SECONDS
static double asked_seconds(const HttpResponse *response)
{
    char *limit = response->status == 429 ? http_header(response, "RateLimit") : NULL;
    const char *reset = limit ? strstr(limit, "t=") : NULL;
    double seconds = reset ? (double)strtol(reset + 2, NULL, 10) : http_retry_after(response);
    free(limit);
    return seconds;
}

bool hub_wait(Backoff *backoff, const HttpResponse *response)
{
    double asked = asked_seconds(response);
    if (response->passing && asked > 5 && asked <= backoff->longest_seconds)
        progress_note("the hub asks for a pause of %.0f s", asked);
    return response->passing && backoff_wait(backoff, asked);
}
