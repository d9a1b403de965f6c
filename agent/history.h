// What the proposers know of one tag's finished experiments. The loop fills it, from the journal on a resume.
#pragma once

#include "agent/proposal.h"
#include "records/tag_store.h"

enum { TRIAL_LOSSES = 5 };
extern const int trial_loss_points[TRIAL_LOSSES]; // the points of a Curve that the LLM is shown

typedef struct {
    int number;              // N of expN
    ExperimentStatus status; // a time-out counts as a crash
    bool by_llm;
    Proposal proposal; // {0} for the baseline; the history keeps neither hypothesis nor wish
    char *note;        // the cause of a crash or a stop, or the judge's remark; may be NULL
    double val_bpb;    // 0: no score
    double steps, tokens_per_second, memory_gb, params_millions;
    float losses[TRIAL_LOSSES]; // at trial_loss_points; 0 where its curve has no step
    bool stale;                 // it ran under other conditions than the present ones, so it has none of these figures

    // Filled in by history_add.
    bool compared;   // it has a score, and so has the best before it
    double margin;   // its val_bpb less that best's: negative is better. 0 unless compared
    int parent;      // index of that best, or -1
    bool edits_code; // it differs from that best in more than the values of settings
    // The rest is private.
    char *values;          // lines of NAME=VALUE, for each setting that is not as in `inherited`
    const char *inherited; // the values of that best, or ""
    void *block;           // holds the proposal and the note
} Trial;

// Start as {0}; release with history_free. Readers may share it, but what changes it needs it to itself.
typedef struct {
    Trial *trials;
    size_t count;
    size_t best; // index of the last baseline or kept trial
    Source best_source;
    int rows_seen; // of the journal's, by history_follow
} History;

// Copies what it needs. `source` is what the trial trained. Add trials in order, the baseline first.
void history_add(History *history, const Trial *trial, const Source *source);
// Adds the experiments that have got their verdicts since the last call. Each trial then has the figures of its
// training under the tag's present conditions, or is stale if it has none.
void history_follow(History *history, TagStore *store);
void history_free(History *history);
// Copies the value that a setting had in this trial. False if it had no such setting.
bool trial_value(char out[SETTING_TEXT_BYTES], const Trial *trial, const char *name);
// The forecast in a note of screen_rejects, as a part of the best's score; NAN for any other note.
double note_forecast(const char *note);
// The margin of a discarded trial, or the forecast of one that was screened out; else NAN.
double trial_shortfall(const Trial *trial, const History *history);
// Whether a proposal applies to the best source, and changes it.
bool history_admits(const History *history, const Proposal *proposal);

enum { MOST_NEAR_MISSES = 6 };
typedef struct {
    const Trial *trials[MOST_NEAR_MISSES]; // the closest first
    size_t count;
} NearMisses;
// The trials that fell short by no more than the noise, or 0.05% of the score, and still apply.
NearMisses history_near_misses(const History *history, double noise);

// What is known when a proposal is asked for. Nothing in it may change until the proposal is made.
typedef struct {
    const History *history;    // proposals start from its best_source; it must hold the baseline
    const Proposal *in_flight; // [in_flight_count]: what is training now
    size_t in_flight_count;
    const char *hardware; // text for the LLM: the card
    const char *protocol; // text for the LLM: dataset, budget, sequence length, vocabulary
    const char *profile;  // text for the LLM: the best plan's time per op, or NULL
    double noise;         // standard deviation of val_bpb between seeds; 0 if not known yet
    bool no_code;         // code cannot be confined here, so only values may change
} Situation;
