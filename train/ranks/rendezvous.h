// How the ranks of a job find each other: rank 0 listens, and every other rank opens two TCP connections to it.
#pragma once

#include "train/ranks/rank.h"

enum { RENDEZVOUS_SECONDS = 50 };

// Blocking sockets, or -1.
typedef struct {
    int data, pulse;
} Link;

// Returns a socket, and sets self->port if that was 0. If its host is loopback, only loopback can connect.
int rendezvous_listen(RankInfo *self, Error *err);
// On rank 0: fills links[1 .. size - 1]. Connections from anything but this job are dropped. `children` is NULL, or
// the processes of those ranks, by rank, so that one that ends is noticed at once.
int rendezvous_gather(Link *links, int listener, const RankInfo *self, Process *children, Error *err);
// On another rank. Keeps trying while rank 0 is not there yet.
int rendezvous_connect(Link *link, const RankInfo *self, Error *err);

// Each moves all of the bytes, or returns false.
bool socket_send(int fd, const void *bytes, size_t size);
bool socket_receive(int fd, void *bytes, size_t size);
