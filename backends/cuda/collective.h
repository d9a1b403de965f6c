// Exchanges between cards, through NCCL on a stream of its own. NCCL is loaded only when there are peers, so a single
// card needs neither the library nor the time that loading it takes.
#pragma once

#include "backends/cuda/common/context.h"

#ifdef __cplusplus
extern "C" {
#endif

// Joins the peers of the backend's options, and fills in the table's calls for them.
bool cuda_collective_open(Cuda *cuda);
void cuda_collective_close(Cuda *cuda);
// Copies the listed rows of a gradient into packed[count, width], or back.
void cuda_pack_rows(Cuda *cuda, const TableRows *table, float *packed, bool unpack, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
