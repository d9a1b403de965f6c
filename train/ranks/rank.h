// A process's place in a job of several, as its launcher tells it through the environment (docs/multi-gpu.md).
#pragma once

#include "base/process.h"

enum { MAX_RANKS = 512 };

typedef struct {
    int rank, size; // size is 1 for a process on its own
    int local_rank; // among the ranks of its machine: it picks the card
    char host[256]; // rank 0's
    int port;       // 0 lets rank 0 pick one
    char job[128];  // tells this job's ranks from another's
} RankInfo;

// Reads what `train --gpus`, torchrun, mpirun or srun has set, in that order.
int rank_from_environment(RankInfo *out, Error *err);
// Rank 0 of a new job on this machine.
int rank_for_launcher(RankInfo *out, int size, Error *err);
// The environment from which another rank of that job reads its place.
Words rank_environment(const RankInfo *leader, int rank);
