// Exchanges between cards, through NCCL on a stream of its own. NCCL is loaded only when there are peers, so a single
// card needs neither the library nor the time that loading it takes.
#pragma once

#include "backends/cuda/common/context.h"

// Joins the peers of the backend's options, and fills in the table's calls for them.
bool cuda_collective_open(Cuda *cuda);
void cuda_collective_close(Cuda *cuda);
