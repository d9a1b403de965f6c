// When a tag has had enough, and what still fits in its hours.
#pragma once

#include <stdbool.h>

// Over all of a tag's resumes; 0 for none.
typedef struct {
    int max;
    double max_hours, max_dollars;
    int final_seeds;
    int ablations; // trainings that the end of the night would like
    // How far it has come.
    int experiments, slots;
    double seconds, dollars;
    double training_seconds; // how long one takes
    bool paid_ahead;         // a candidate is ready, and costs nothing more
} Limits;

extern const char ENDING_HOURS[];

double limits_seconds_left(Limits limits);
// Why no more experiments may start, or NULL.
const char *limits_reached(Limits limits);
// How many of the final check's seeds there is time for; 0 if too few.
int limits_final_seeds(Limits limits);
