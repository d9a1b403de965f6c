// What a training tells while it runs: lines for people, and the event stream for programs (docs/training.md).
#pragma once

#include "train/curves.h"

typedef struct {
    FILE *out;  // NULL prints nothing
    int events; // a descriptor, or -1
    double started, drawn;
    bool is_terminal, bar_is_open;
    Curves *curves; // or NULL. The reporter closes it
} Reporter;

struct StepReport {
    int64_t step;
    double progress, training_seconds, seconds_left;
    double loss, smooth_loss, rate; // rate: the learning rate's multiplier
    double seconds, tokens_per_second, mfu_percent;
    double joules; // 0 if unknown
    int tokens, epoch;
};

// `events_path` may be NULL. Release *out with reporter_close, also on failure.
int reporter_open(Reporter *out, FILE *lines, const char *events_path, Error *err);
void reporter_close(Reporter *reporter);
double reporter_seconds(const Reporter *reporter); // since it was opened

void report_line(Reporter *reporter, const char *format, ...) PRINTF_LIKE(2);
void report_phase(Reporter *reporter, const char *phase);
// What a score depends on beside the plan and the protocol, before the first step.
void report_conditions(Reporter *reporter, const TrainSummary *summary);
void report_step(Reporter *reporter, const StepReport *step);
void report_profile(Reporter *reporter, const char *text);
// These two are only events. The first releases `reading`.
void report_norms(Reporter *reporter, cJSON *reading);
// With the number of readings that were taken on the clock, and what they are reckoned to have cost.
void report_diagnostics(Reporter *reporter, const char *text, int readings, double seconds);
// The last event. For a run that was scored or stopped, also the lines from `---` on.
void report_summary(Reporter *reporter, const TrainSummary *summary);
