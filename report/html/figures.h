// The charts of one night's report. Each is a PageFigure's `draw`.
#pragma once

#include "report/html/chart.h"
#include "report/night/night.h"

// `data` is a const Night *.
void figure_progress(Buffer *out, const void *data, int width);
void figure_losses(Buffer *out, const void *data, int width);
void figure_memory(Buffer *out, const void *data, int width);
// `data` is a const Influences *.
void figure_settings(Buffer *out, const void *data, int width);

// The corners of the best-so-far line over one stretch, with the row's index as x. The caller frees them.
ChartPoint *best_so_far_points(size_t *count, const Night *night, int stretch);
// Fills `points`, which has room for LOSS_CURVE_POINTS, with progress in percent as x. Returns how many.
size_t smooth_loss_points(ChartPoint *points, const LossCurve *curve);
// Widens the axis to hold those points, less the first fall, which is the same in every run and would hide the rest.
void loss_axis_include(ChartAxis *loss, const ChartPoint *points, size_t count);
// The keeps, largest gain first. The caller frees the array.
const Row **keeps_by_gain(size_t *count, const Night *night);
