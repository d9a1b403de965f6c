// HTTP requests through libcurl, and the pieces of a retry loop. Safe to call from several threads.
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <stdatomic.h>
#include <stdbool.h>

// Start as {0}; release with http_response_free, also after a failure.
typedef struct {
    long status;
    Buffer headers; // of the last response, if there were redirects
    Buffer body;
    bool passing; // after a failure: a fault of the network, which another try may not meet
    bool sent;    // some of the request has left, so the server may have acted on it
    bool broken;  // the response did not arrive whole
} HttpResponse;

typedef struct {
    const char *url;            // http or https
    const char *method;         // NULL: GET, or POST if there is a body
    const char *const *headers; // "Name: value" lines, ending with NULL; may be NULL
    const char *body;           // text, or NULL
    // Across hosts libcurl drops Authorization but no other header, so leave this off with a key in any other.
    bool follow_redirects;
    double timeout_seconds;    // for the whole request; 0: none
    double stall_seconds;      // without a byte; 0: none
    size_t max_body_bytes;     // of a body kept in memory; 0: 32 MiB
    const atomic_bool *cancel; // if given, setting it ends the request or a wait within a second
    // If given, receives the body of a 2xx response piece by piece, in place of response->body. Failing ends the call.
    int (*sink)(void *context, const HttpResponse *response, const char *bytes, size_t size, Error *err);
    void *context;
} HttpRequest;

// One try. Any complete response is a success, whatever its status. Messages name the host, never a header or query.
int http_send(HttpResponse *response, const HttpRequest *request, Error *err);
void http_response_free(HttpResponse *response);
// A copy of the header's value for the caller to free, or NULL. Case is ignored.
char *http_header(const HttpResponse *response, const char *name);

typedef struct {
    char name[256]; // in lower case
    int port;
    bool loopback; // it is this machine
    bool has_path; // more than "/" follows it
} HttpHost;
// Fails unless the URL is http or https.
int http_host(HttpHost *out, const char *url, Error *err);

// Whether another try may do better: x-should-retry if it is there, else 408, 409, 429 and 5xx other than 501.
bool http_status_passing(const HttpResponse *response);
// The seconds asked for by retry-after-ms or Retry-After (a number or a date), or -1.
double http_retry_after(const HttpResponse *response);

// Start as {.tries = 5, .first_seconds = 0.5, .longest_seconds = 60}.
typedef struct {
    int tries;              // in all, the first included
    double first_seconds;   // doubles after each failure, less up to a quarter of jitter
    double longest_seconds; // caps the doubling; a server that asks for more ends the tries
    const atomic_bool *cancel;
    int failures;
} Backoff;

// Call after a failed try, with http_retry_after's value or -1. Sleeps and returns true if another try is due.
bool backoff_wait(Backoff *backoff, double asked_seconds);

// http_send, tried again while the fault or the status is a passing one. For requests that are safe to repeat.
int http_send_retrying(HttpResponse *response, const HttpRequest *request, Backoff backoff, Error *err);
