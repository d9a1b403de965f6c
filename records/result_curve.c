#include "records/result_curve.h"

#include "records/curve_file.h"
#include "records/layout.h"

#include <stdlib.h>

#define RERUN_FILE "rerun.json" // in an experiment's folder

int result_curve_save(const char *dir, int experiment, int job, const Curve *curve, Error *err)
{
    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "job", job);
    cJSON_AddItemToObject(json, "brief", curve_to_json(curve));
    char *path = experiment_path(dir, experiment, RERUN_FILE);
    int status = json_save(path, json, err);
    free(path);
    cJSON_Delete(json);
    return status;
}

Curve result_curve_load(const char *dir, const Experiment *experiment, const Training *training)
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
