#include "train/ranks/rendezvous.h"

#include "base/clock.h"
#include "base/text.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

// What a rank sends first on each connection; rank 0 answers with one byte. All ranks run the same program.
typedef struct {
    char greeting[32];
    char job[sizeof((RankInfo *)0)->job];
    int32_t rank, size, is_pulse;
} Hello;
#define GREETING "autoresearch ranks 1"

bool socket_send(int fd, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t sent = send(fd, (const char *)bytes + done, size - done, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            return false;
        done += sent > 0 ? (size_t)sent : 0;
    }
    return true;
}

bool socket_receive(int fd, void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = recv(fd, (char *)bytes + done, size - done, 0);
        if (got == 0)
            errno = ECONNRESET;
        if (got <= 0 && errno != EINTR)
            return false;
        done += got > 0 ? (size_t)got : 0;
    }
    return true;
}

// Also turns off Nagle's delay, which would add 40 ms to each step. 0 seconds is no limit.
static void set_patience(int fd, int seconds)
{
    struct timeval limit = {.tv_sec = seconds};
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

// Across machines it listens on every address: a host's own name often resolves to 127.0.1.1 there.
int rendezvous_listen(RankInfo *self, Error *err)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons((uint16_t)self->port)};
    if (strcmp(self->host, "localhost") == 0)
        address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    else if (text_starts_with(self->host, "127.") && inet_pton(AF_INET, self->host, &address.sin_addr) != 1)
        return fail(err, "MASTER_ADDR is '%s', which is not an IPv4 address", self->host);
    socklen_t length = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, length) < 0 || listen(fd, 2 * MAX_RANKS) < 0 ||
        getsockname(fd, (struct sockaddr *)&address, &length) < 0) {
        error_set_errno(err, "rank 0 cannot listen on port %d (AUTORESEARCH_PORT chooses another)", self->port);
        if (fd >= 0)
            close(fd);
        return -1;
    }
    self->port = ntohs(address.sin_port);
    return fd;
}

static void admit(Link *links, int fd, const RankInfo *self)
{
    Hello hello = {0};
    set_patience(fd, 2);
    int *place = NULL;
    if (socket_receive(fd, &hello, sizeof hello) && strncmp(hello.greeting, GREETING, sizeof hello.greeting) == 0 &&
        strncmp(hello.job, self->job, sizeof hello.job) == 0 && hello.size == self->size && hello.rank > 0 &&
        hello.rank < self->size)
        place = hello.is_pulse ? &links[hello.rank].pulse : &links[hello.rank].data;
    if (place && *place < 0 && socket_send(fd, "y", 1)) {
        set_patience(fd, 0);
        *place = fd;
    } else {
        close(fd);
    }
}

// 0 if all are there.
static int first_missing(const Link *links, int size)
{
    for (int rank = 1; rank < size; rank++)
        if (links[rank].data < 0 || links[rank].pulse < 0)
            return rank;
    return 0;
}

int rendezvous_gather(Link *links, int listener, const RankInfo *self, Process *children, Error *err)
{
    double deadline = clock_now() + RENDEZVOUS_SECONDS;
    for (int missing; (missing = first_missing(links, self->size));) {
        if (children && process_wait(&children[missing], 0))
            return fail(err, "rank %d ended before it joined the job", missing);
        if (clock_now() > deadline)
            return fail(err,
                        "rank %d did not reach %s port %d within %d s; check that it started, and that no firewall "
                        "is between them",
                        missing, self->host, self->port, RENDEZVOUS_SECONDS);
        poll(&(struct pollfd){listener, POLLIN, 0}, 1, 100);
        int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (fd >= 0)
            admit(links, fd, self);
    }
    return 0;
}

// A connected socket, or -1 with the reason in `err`.
static int dial(const RankInfo *self, Error *err)
{
    char port[16];
    snprintf(port, sizeof port, "%d", self->port);
    struct addrinfo wanted = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM}, *found = NULL;
    int code = getaddrinfo(self->host, port, &wanted, &found), fd = -1;
    if (code != 0)
        return fail(err, "%s", gai_strerror(code));
    for (const struct addrinfo *address = found; address && fd < 0; address = address->ai_next) {
        fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        set_patience(fd, 5);
        if (connect(fd, address->ai_addr, address->ai_addrlen) < 0) {
            error_set(err, "%s", strerror(errno));
            if (fd >= 0)
                close(fd);
            fd = -1;
        }
    }
    freeaddrinfo(found);
    return fd;
}

static int connect_one(int *fd, const RankInfo *self, bool is_pulse, double deadline, Error *err)
{
    while ((*fd = dial(self, err)) < 0) {
        if (clock_now() > deadline)
            return fail_within(err, "cannot reach rank 0 at %s port %d within %d s", self->host, self->port,
                               RENDEZVOUS_SECONDS);
        clock_sleep(0.1);
    }
    Hello hello = {.greeting = GREETING, .rank = self->rank, .size = self->size, .is_pulse = is_pulse};
    memcpy(hello.job, self->job, sizeof hello.job);
    char answer = 0;
    set_patience(*fd, RENDEZVOUS_SECONDS);
    if (!socket_send(*fd, &hello, sizeof hello) || !socket_receive(*fd, &answer, 1) || answer != 'y')
        return fail(err,
                    "%s port %d did not take this process as rank %d of %d: another job may be using that port, "
                    "and AUTORESEARCH_PORT chooses another",
                    self->host, self->port, self->rank, self->size);
    set_patience(*fd, 0);
    return 0;
}

int rendezvous_connect(Link *link, const RankInfo *self, Error *err)
{
    double deadline = clock_now() + RENDEZVOUS_SECONDS;
    return connect_one(&link->data, self, false, deadline, err) < 0
               ? -1
               : connect_one(&link->pulse, self, true, deadline, err);
}
