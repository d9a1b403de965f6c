#include "base/http.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <curl/curl.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { DEFAULT_BODY_BYTES = 32 << 20, MAX_HEADER_BYTES = 1 << 20, CONNECT_SECONDS = 30, MAX_REDIRECTS = 10 };

typedef struct {
    CURL *curl;
    const HttpRequest *request;
    HttpResponse *response;
    Error *err;
    bool gave_up; // a callback ended the transfer, and err says why
} HttpTransfer;

static void start_library(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

static bool is_set(const atomic_bool *flag)
{
    return flag && atomic_load(flag);
}

static bool is_loopback(const char *name)
{
    struct in_addr address;
    if (inet_pton(AF_INET, name, &address) == 1)
        return ntohl(address.s_addr) >> 24 == 127 || address.s_addr == INADDR_ANY;
    return strcasecmp(name, "localhost") == 0 || strcmp(name, "[::1]") == 0;
}

int http_host(HttpHost *out, const char *url, Error *err)
{
    CURLU *parts = curl_url();
    char *name = NULL, *path = NULL, *port = NULL;
    bool web = strncasecmp(url, "http://", 7) == 0 || strncasecmp(url, "https://", 8) == 0;
    int status = 0;
    if (web && !curl_url_set(parts, CURLUPART_URL, url, 0) && !curl_url_get(parts, CURLUPART_HOST, &name, 0) &&
        !curl_url_get(parts, CURLUPART_PATH, &path, 0) &&
        !curl_url_get(parts, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT)) {
        for (char *at = name; *at; at++)
            *at = (char)tolower((unsigned char)*at);
        *out = (HttpHost){
            .port = (int)strtol(port, NULL, 10), .loopback = is_loopback(name), .has_path = strcmp(path, "/") != 0};
        snprintf(out->name, sizeof out->name, "%s", name);
    } else {
        // A password or a signature must not reach the message.
        const char *at = strrchr(url, '@'), *shown = at ? at + 1 : url;
        status = fail(err, "'%.*s' is not a web address; write it as http://HOST:PORT/PATH or https://HOST/PATH",
                      (int)strcspn(shown, "?"), shown);
    }
    curl_free(name);
    curl_free(path);
    curl_free(port);
    curl_url_cleanup(parts);
    return status;
}

static size_t on_header(char *line, size_t one, size_t size, void *context)
{
    Buffer *headers = &((HttpTransfer *)context)->response->headers;
    if (size >= 5 && memcmp(line, "HTTP/", 5) == 0)
        buffer_resize(headers, 0);
    buffer_append(headers, line, size);
    return headers->size > MAX_HEADER_BYTES ? 0 : one * size;
}

static size_t on_body(char *bytes, size_t one, size_t size, void *context)
{
    HttpTransfer *transfer = context;
    const HttpRequest *request = transfer->request;
    HttpResponse *response = transfer->response;
    size_t limit = request->max_body_bytes ? request->max_body_bytes : DEFAULT_BODY_BYTES;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &response->status);
    if (request->sink && response->status / 100 == 2) {
        transfer->gave_up = request->sink(request->context, response, bytes, size, transfer->err) < 0;
    } else if (response->body.size + size > limit) {
        error_set(transfer->err, "the response is larger than the limit of %zu bytes", limit);
        transfer->gave_up = true;
    } else {
        buffer_append(&response->body, bytes, size);
    }
    return transfer->gave_up ? 0 : one * size;
}

static int on_progress(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send, curl_off_t sent)
{
    (void)to_get, (void)got, (void)to_send, (void)sent;
    return is_set(((HttpTransfer *)context)->request->cancel);
}

static void set_route(CURL *curl, const HttpRequest *request, const HttpHost *host)
{
    curl_easy_setopt(curl, CURLOPT_URL, request->url);
#if LIBCURL_VERSION_NUM >= 0x075500
    curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR, "http,https");
#else
    curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, (long)request->follow_redirects);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    // A proxy's loopback is another machine.
    if (host->loopback) {
        char direct[sizeof host->name + 32];
        snprintf(direct, sizeof direct, "localhost,127.0.0.1,::1,%s", host->name);
        curl_easy_setopt(curl, CURLOPT_NOPROXY, direct);
    }
    if (request->body)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->body);
    if (request->method && strcmp(request->method, "HEAD") == 0)
        curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
    else if (request->method)
        curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "autoresearch.c/" AUTORESEARCH_VERSION);
}

static void set_limits(CURL *curl, const HttpRequest *request)
{
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)ceil(request->timeout_seconds * 1000));
    // A model can think for minutes in silence, and routers drop silent connections.
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    if (request->stall_seconds > 0) {
        curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
        curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)ceil(request->stall_seconds));
    }
}

static void set_callbacks(CURL *curl, HttpTransfer *transfer)
{
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
}

static bool is_passing_fault(CURLcode code)
{
    bool unreached = code == CURLE_COULDNT_RESOLVE_PROXY || code == CURLE_COULDNT_RESOLVE_HOST ||
                     code == CURLE_COULDNT_CONNECT || code == CURLE_SSL_CONNECT_ERROR;
    bool cut_off = code == CURLE_OPERATION_TIMEDOUT || code == CURLE_PARTIAL_FILE || code == CURLE_GOT_NOTHING ||
                   code == CURLE_SEND_ERROR || code == CURLE_RECV_ERROR;
    bool garbled = code == CURLE_HTTP2 || code == CURLE_HTTP2_STREAM || code == CURLE_WEIRD_SERVER_REPLY;
    return unreached || cut_off || garbled;
}

int http_send(HttpResponse *response, const HttpRequest *request, Error *err)
{
    static pthread_once_t started = PTHREAD_ONCE_INIT;
    pthread_once(&started, start_library);
    http_response_free(response);
    HttpHost host;
    if (http_host(&host, request->url, err) < 0)
        return -1;
    if (is_set(request->cancel))
        return fail(err, "%s: cancelled", host.name);
    CURL *curl = curl_easy_init();
    if (!curl)
        return fail(err, "libcurl could not start");

    struct curl_slist *headers = curl_slist_append(NULL, "Expect:");
    for (const char *const *line = request->headers; line && *line; line++)
        headers = curl_slist_append(headers, *line);
    char detail[CURL_ERROR_SIZE] = "";
    HttpTransfer transfer = {.curl = curl, .request = request, .response = response, .err = err};
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
    set_route(curl, request, &host);
    set_limits(curl, request);
    set_callbacks(curl, &transfer);
    CURLcode code = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response->status);
    long sent_bytes = 0;
    curl_easy_getinfo(curl, CURLINFO_REQUEST_SIZE, &sent_bytes);
    response->sent = sent_bytes > 0;
    response->broken = code != CURLE_OK;
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);

    if (code == CURLE_OK)
        return 0;
    if (transfer.gave_up)
        return fail_within(err, "%s", host.name);
    if (code == CURLE_ABORTED_BY_CALLBACK)
        return fail(err, "%s: cancelled", host.name);
    response->passing = is_passing_fault(code);
    return fail(err, "%s: %s", host.name, *detail ? detail : curl_easy_strerror(code));
}

void http_response_free(HttpResponse *response)
{
    buffer_free(&response->headers);
    buffer_free(&response->body);
    *response = (HttpResponse){0};
}

char *http_header(const HttpResponse *response, const char *name)
{
    size_t length = strlen(name);
    for (const char *line = strchr(buffer_text(&response->headers), '\n'); line; line = strchr(line, '\n')) {
        line++;
        if (strncasecmp(line, name, length) != 0 || line[length] != ':')
            continue;
        const char *value = line + length + 1;
        value += strspn(value, " \t");
        size_t size = strcspn(value, "\r\n");
        while (size > 0 && isblank((unsigned char)value[size - 1]))
            size--;
        return xformat("%.*s", (int)size, value);
    }
    return NULL;
}

bool http_status_passing(const HttpResponse *response)
{
    long status = response->status;
    bool passing = status == 408 || status == 409 || status == 429 || (status >= 500 && status != 501);
    char *advice = http_header(response, "x-should-retry");
    if (advice && status >= 400)
        passing = strcmp(advice, "true") == 0;
    free(advice);
    return passing;
}

double http_retry_after(const HttpResponse *response)
{
    char *milliseconds = http_header(response, "retry-after-ms"), *text = http_header(response, "retry-after");
    double seconds = -1;
    if (milliseconds && text_to_double(&seconds, milliseconds)) {
        seconds /= 1000;
    } else if (text && !text_to_double(&seconds, text)) {
        time_t date = curl_getdate(text, NULL);
        seconds = date < 0 ? -1 : fmax(0, (double)date - clock_wall());
    }
    free(milliseconds);
    free(text);
    return seconds < 0 ? -1 : seconds;
}

bool backoff_wait(Backoff *backoff, double asked_seconds)
{
    if (++backoff->failures >= backoff->tries || asked_seconds > backoff->longest_seconds)
        return false;
    double seconds = asked_seconds;
    if (seconds < 0) {
        Random random = {(uint64_t)(clock_now() * 1e9)};
        seconds = fmin(ldexp(backoff->first_seconds, backoff->failures - 1), backoff->longest_seconds);
        seconds *= 1 - 0.25 * random_uniform(&random);
    }
    double end = clock_now() + seconds;
    while (seconds > 0 && !is_set(backoff->cancel)) {
        clock_sleep(fmin(seconds, 0.2));
        seconds = end - clock_now();
    }
    return !is_set(backoff->cancel);
}

int http_send_retrying(HttpResponse *response, const HttpRequest *request, Backoff backoff, Error *err)
{
    if (!backoff.cancel)
        backoff.cancel = request->cancel;
    for (;;) {
        int status = http_send(response, request, err);
        bool passing = status < 0 ? response->passing : http_status_passing(response);
        if (!passing || !backoff_wait(&backoff, http_retry_after(response)))
            return status;
    }
}
