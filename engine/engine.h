// Runs a plan on a backend: weights, optimiser state, one arena of activations, forward, backward and update.
// Calls queue work and return, so the host can prepare the next micro-batch while the device runs this one:
//
//     engine_train(rows 0); engine_train(rows 1); engine_update(step); engine_train(next step's rows 0);
//     engine_losses(); engine_losses();  ...
#pragma once

#include "backends/backend.h"
#include "plan/phases.h"

typedef struct {
    uint64_t seed;
    int bos;              // the token that starts a document
    int rows;             // of a micro-batch, or with phases the most; 0 is the plan's
    bool forward_only;    // no gradients and no optimiser state
    bool last_phase_only; // it trains the model that is scored, as its phase 0
    bool no_reuse;        // every activation keeps memory of its own: to check the memory planner
} EngineOptions;

// The device memory that engine_open will need, the backend's overhead included. It touches no device.
size_t engine_planned_bytes(const Plan *plan, BackendKind kind, BackendOptions backend, EngineOptions options);

typedef struct Engine Engine;

// Plans memory, refuses a plan that does not fit, tunes kernels and initialises each weight from the seed and its
// name. The backend and the plan must outlive the engine.
int engine_open(Engine **out, Backend *backend, const Plan *plan, EngineOptions options, Error *err);
void engine_close(Engine *engine);
// Of a micro-batch, in whole sequences: for scoring, and for training in the present phase.
int engine_rows(const Engine *engine);
int engine_training_rows(const Engine *engine);
// For a backend that has changed its choice among the kernels that engine_open rehearsed. It applies to what is queued
// from now on. The old graphs last until the backend closes.
void engine_record_again(Engine *engine);

// How far the run has come, for formulas: `step` and `progress` place their schedules, and `row`, the number of rows
// trained so far on all ranks, seeds their random numbers. An engine starts at 0, or if it is forward_only at the end.
// Each training micro-batch moves `row` on, and engine_update(step, progress) moves to step + 1 and that progress.
typedef struct {
    int64_t step, row;
    double progress;
} RunPoint;
void engine_seek(Engine *engine, RunPoint point);

// Training starts in phase 0 (plan/phases.h). Between an update and the next micro-batch, all ranks may enter a later
// one; any other is ignored. That makes the copies with which phases start. A run that resumes has them already.
void engine_enter_phase(Engine *engine, int phase);
void engine_resume_phase(Engine *engine, int phase, PhaseEnds ends);
// Before scoring or saving: makes the copies of the phases that have not been reached. Training can still go on.
void engine_complete_model(Engine *engine);

// Each queues one micro-batch, tokens[rows][seq + 1], which is copied before the call returns. engine_train adds to
// the gradients. At most ENGINE_QUEUE may be queued whose losses have not been taken.
enum { ENGINE_QUEUE = 4 };
int engine_train(Engine *engine, const int32_t *tokens, Error *err);
// For a step's last micro-batch. With peers it also sums the gradients over the ranks, beside its backward pass.
int engine_train_last(Engine *engine, const int32_t *tokens, Error *err);
int engine_evaluate(Engine *engine, const int32_t *tokens, Error *err);
// Waits for the oldest such micro-batch. (*losses)[rows][seq], in nats, is valid until the next one is queued.
int engine_losses(Engine *engine, const float **losses, Error *err);

// Queues an optimiser step on the mean gradient of the micro-batches since the last. `step` counts from 0. N-gram
// tables have room for the rows of the plan's largest step, and a micro-batch that goes past that fails.
int engine_update(Engine *engine, int64_t step, double progress, Error *err);
// Waits for the latest update, but not for work queued after it.
int engine_wait_update(Engine *engine, Error *err);

// Runs one micro-batch forward, and gives logits[vocab], softcap applied, for the token after `position` of row 0.
int engine_logits(Engine *engine, const int32_t *tokens, int position, float *logits, Error *err);

// A parameter's tensors, as fp32 on the host. The gradient is the mean since the last update.
// TENSOR_SCORED is what evaluation reads: the weight's average where plan_averages, else the weight itself.
// TENSOR_STATE + i is state i of its group. Past the last the size is 0, and it cannot be read or written.
typedef enum { TENSOR_WEIGHT, TENSOR_GRADIENT, TENSOR_SCORED, TENSOR_STATE } TensorKind;
int64_t engine_tensor_size(const Engine *engine, int param, TensorKind kind);
// With peers, each rank has only its share of the states of rules that orthogonalise, until all have called this.
int engine_gather_moments(Engine *engine, Error *err);
int engine_read(Engine *engine, int param, TensorKind kind, float *values, Error *err);
int engine_write(Engine *engine, int param, TensorKind kind, const float *values, Error *err);

// For tensors that the host cannot hold whole, gradients aside.
typedef struct {
    int param;
    TensorKind kind;
    int64_t first, count; // of its values
} TensorPart;
// Of a value as the device has it, and as engine_read_part gives it: 2 for bf16, or 4 for fp32.
size_t engine_value_bytes(const Engine *engine, int param, TensorKind kind);
int engine_read_part(Engine *engine, TensorPart part, void *values, Error *err);
int engine_write_part(Engine *engine, TensorPart part, const float *values, Error *err);

// Once, before training. The engine closes it (engine/gauge.h).
typedef struct Gauge Gauge;
int engine_open_gauge(Engine *engine, Gauge **out, Error *err);

// Time by kernel: launches with the same label are added up. Figures are for one whole optimiser step.
typedef struct {
    char label[48];        // such as "mlp up"
    const char *slow_path; // NULL, or the slower way that the backend took
    int launches;
    bool fp8;                     // its arithmetic has twice the peak rate
    double seconds, flops, bytes; // bytes: the least that it must move
} ProfileRow;
enum { MAX_PROFILE_ROWS = 96 };
typedef struct {
    int count;
    ProfileRow rows[MAX_PROFILE_ROWS];
} Profile;
// Really trains, in the present phase: `repeats` micro-batches of these tokens, each with an update at the given step
// and progress. Nothing may be queued.
int engine_profile(Engine *engine, Profile *out, const int32_t *tokens, int repeats, int64_t step, double progress,
                   Error *err);
