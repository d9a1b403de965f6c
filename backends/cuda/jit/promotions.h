// Promoted kernels at work: each replaces the backend's matmul at its own shape.
#pragma once

#include "backends/backend.h"
#include "backends/cuda/jit/promoted.h"

// Loads the card's promoted kernels; one that cannot be used is left out with a warning. A `candidate`, which may be
// NULL, comes before them. Call it before the engine opens, and promotions_close before the backend closes.
void promotions_open(Backend *backend, const Hardware *card, const Promoted *candidate);
void promotions_close(Backend *backend);
// Names the promotions that were in force when the backend opened, whichever shapes it then ran; empty for none.
void promotions_name_in_force(char out[PROMOTIONS_NAME_SIZE], const Backend *backend);
// The ids of those that have run, between spaces.
void promotions_name_used(char *out, size_t size, const Backend *backend);

typedef struct {
    bool ran, ran_in_place;
} CandidateUse;
CandidateUse promotions_candidate_use(const Backend *backend);
// Takes the candidate out of use, or puts it back. Follow it with engine_record_again.
void promotions_use_candidate(Backend *backend, bool used);
