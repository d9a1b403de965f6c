// What a finished training reports: the lines after `---`, or the object of `train --json` (docs/training.md).
#pragma once

#include "base/sha256.h"
#include "train/protocol.h"

#include <stdio.h>

typedef enum {
    TRAIN_OK,
    TRAIN_STOPPED,  // by --stop-after: saved, and not scored
    TRAIN_DIVERGED, // the loss was NaN or above 100
    TRAIN_OVERRAN,  // past the budget by more than 2% and 1 s
    TRAIN_FAILED,   // anything else: see `error`
} TrainStatus;

typedef struct {
    TrainStatus status;
    char error[sizeof(Error)];     // empty unless training failed
    double val_bpb, val_bpb_exact; // 0 without a score
    double training_seconds, total_seconds;
    double peak_vram_mb;
    double mfu_percent; // NAN if the peak is unknown
    double tokens_per_second;
    double joules_per_step; // 0 if the card has no counter
    double train_loss;      // smoothed, at the last step
    int64_t total_tokens, num_steps, num_params;
    int depth, epoch;
    char chip[128];
    char build[64];             // the program's version, its backends and a hash of the trainer's source
    char promoted_kernels[512]; // the ids of those that ran, between spaces
    char promotions[16];        // names the set of promoted kernels in force, whether they ran or not; empty for none
    Protocol protocol;
    Digest plan_hash, dataset_hash;
    // Read once a second during training; 0 or empty for the CPU.
    double sm_clock_mhz, power_watts; // means
    double temperature_celsius;       // the highest
    int other_processes;              // the most seen on the card
    char throttle[96];                // the last reasons seen
} TrainSummary;

const char *train_status_name(TrainStatus status); // "ok", "stopped", "diverged", "overran" or "failed"
void summary_print(FILE *out, const TrainSummary *summary);
// The caller releases the result.
cJSON *summary_to_json(const TrainSummary *summary);
int summary_from_json(TrainSummary *out, const cJSON *json, Error *err);
