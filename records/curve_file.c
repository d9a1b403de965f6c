#include "records/curve_file.h"

#include "base/file.h"
#include "base/memory.h"
#include "records/layout.h"

#include <math.h>
#include <stdlib.h>

#define RERUN_FILE "rerun.json" // in an experiment's folder

void curve_add(Curve *curve, double progress, double loss, double rate_multiplier)
{
    if (!isfinite(loss) || !isfinite(progress))
        return;
    int at = (int)fmin(fmax(ceil(progress * CURVE_POINTS - 1e-9) - 1, 0), CURVE_POINTS - 1);
    int steps = ++curve->steps[at];
    curve->loss[at] += (float)((loss - curve->loss[at]) / steps);
    curve->rate[at] += (float)((rate_multiplier - curve->rate[at]) / steps);
}

// Rows of [steps, loss, rate], rounded to keep the journal's lines short.
cJSON *curve_to_json(const Curve *curve)
{
    cJSON *rows = cJSON_CreateArray();
    for (int i = 0; i < CURVE_POINTS; i++) {
        double row[] = {curve->steps[i], round(curve->loss[i] * 1e4) / 1e4, round(curve->rate[i] * 1e2) / 1e2};
        cJSON_AddItemToArray(rows, cJSON_CreateDoubleArray(row, 3));
    }
    return rows;
}

Curve curve_from_json(const cJSON *value)
{
    Curve curve = {0};
    for (int i = 0; i < CURVE_POINTS; i++) {
        const cJSON *row = cJSON_GetArrayItem(value, i);
        double steps = cJSON_GetNumberValue(cJSON_GetArrayItem(row, 0));
        curve.loss[i] = (float)cJSON_GetNumberValue(cJSON_GetArrayItem(row, 1));
        curve.rate[i] = (float)cJSON_GetNumberValue(cJSON_GetArrayItem(row, 2));
        if (!(steps >= 0 && steps < 1e9) || !isfinite(curve.loss[i]) || !isfinite(curve.rate[i]))
            return (Curve){0};
        curve.steps[i] = (int)steps;
    }
    return curve;
}

enum { CURVE_VERSION = 1, CURVE_MAX_BYTES = 1 << 20 };

void loss_curve_add(LossCurve *curve, LossPoint step, double rate_multiplier)
{
    curve_add(&curve->brief, step.progress, step.loss, rate_multiplier);
    bool same_point = curve->count > 0 && ceil(curve->points[curve->count - 1].progress * LOSS_CURVE_POINTS) >=
                                              ceil(step.progress * LOSS_CURVE_POINTS);
    if (!same_point && curve->count < LOSS_CURVE_POINTS) {
        curve->points[curve->count++] = (LossPoint){0};
        curve->steps_in_last = 0;
    }
    LossPoint *point = &curve->points[curve->count - 1];
    step.loss = point->loss + (step.loss - point->loss) / ++curve->steps_in_last;
    *point = step;
}

// Adds the curve in brief to the object, and releases that.
static int save_file(cJSON *json, const Curve *brief, const char *dir, int experiment, const char *file, Error *err)
{
    cJSON_AddItemToObject(json, "brief", curve_to_json(brief));
    char *path = experiment_path(dir, experiment, file);
    int status = json_save(path, json, err);
    free(path);
    cJSON_Delete(json);
    return status;
}

int loss_curve_save(const LossCurve *curve, const char *dir, int experiment, Error *err)
{
    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "version", CURVE_VERSION);
    cJSON *steps = cJSON_AddArrayToObject(json, "step"), *progress = cJSON_AddArrayToObject(json, "progress");
    cJSON *losses = cJSON_AddArrayToObject(json, "loss");
    for (const LossPoint *point = curve->points; point < curve->points + curve->count; point++) {
        cJSON_AddItemToArray(steps, cJSON_CreateNumber((double)point->step));
        cJSON_AddItemToArray(progress, cJSON_CreateNumber(round(point->progress * 1e4) / 1e4));
        cJSON_AddItemToArray(losses, cJSON_CreateNumber(round(point->loss * 1e5) / 1e5));
    }
    return save_file(json, &curve->brief, dir, experiment, CURVE_FILE, err);
}

static const cJSON *first_of(const cJSON *json, const char *key)
{
    return cJSON_GetArrayItem(json_get(json, key), 0);
}

int loss_curve_load(LossCurve *out, const char *dir, int experiment, Error *err)
{
    *out = (LossCurve){0};
    char *path = experiment_path(dir, experiment, CURVE_FILE);
    cJSON *json = NULL;
    int status = json_load(&json, path, CURVE_MAX_BYTES, err);
    if (status == 0 && json_number(json, "version", 0) != CURVE_VERSION)
        status = fail(err, "%s is not a curve of version %d", path, CURVE_VERSION);
    if (status == 0) {
        const cJSON *step = first_of(json, "step"), *progress = first_of(json, "progress"),
                    *loss = first_of(json, "loss");
        for (; step && progress && loss && out->count < LOSS_CURVE_POINTS;
             step = step->next, progress = progress->next, loss = loss->next)
            out->points[out->count++] = (LossPoint){step->valueint, progress->valuedouble, loss->valuedouble};
        out->brief = curve_from_json(json_get(json, "brief"));
    }
    cJSON_Delete(json);
    free(path);
    return status;
}

int result_curve_save(const char *dir, int experiment, int job, const Curve *curve, Error *err)
{
    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "job", job);
    return save_file(json, curve, dir, experiment, RERUN_FILE, err);
}

Curve result_curve_load(const char *dir, const Experiment *experiment, const TrainingRecord *training)
{
    Error absent;
    if (training == experiment_result(experiment)) {
        LossCurve curve;
        loss_curve_load(&curve, dir, experiment->number, &absent);
        return curve.brief;
    }
    char *path = experiment_path(dir, experiment->number, RERUN_FILE);
    cJSON *json = NULL;
    json_load(&json, path, 1 << 16, &absent);
    Curve curve = curve_from_json(json_number(json, "job", -1) == training->job ? json_get(json, "brief") : NULL);
    cJSON_Delete(json);
    free(path);
    return curve;
}

static char *probe_curve_path(const char *dir, const char *tag, int job)
{
    char *name = xformat(PROBES_DIR "/%d.json", job), *path = tag_path(dir, tag, name);
    free(name);
    return path;
}

int probe_curve_save(const char *dir, const char *tag, int job, const Curve *curve, Error *err)
{
    char *path = probe_curve_path(dir, tag, job), *folder = path_parent(path);
    cJSON *json = curve_to_json(curve);
    int status = dir_make(folder, err) < 0 ? -1 : json_save(path, json, err);
    cJSON_Delete(json);
    free(folder);
    free(path);
    return status;
}

Curve probe_curve_load(const char *dir, const char *tag, int job)
{
    char *path = probe_curve_path(dir, tag, job);
    cJSON *json = NULL;
    json_load(&json, path, 1 << 16, &(Error){0});
    Curve curve = curve_from_json(json);
    cJSON_Delete(json);
    free(path);
    return curve;
}
