#include "backends/cuda/tuning.h"

#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/progress.h"
#include "base/sha256.h"

#include <stdlib.h>
#include <string.h>

enum { TUNING_VERSION = 1, MAX_FILE_BYTES = 8 << 20, ROUNDS = 5, MAX_WAYS = 20 };

struct Tuning {
    char *folder, *path;
    cJSON *file; // {"version", "card", "shapes": {key: {"algorithm", "microseconds": [of each algorithm]}}}
};

Tuning *tuning_open(const char *card, int sms)
{
    Tuning *tuning = xcalloc(1, sizeof *tuning);
    int driver = 0;
    cudaDriverGetVersion(&driver);
    char *cache = cache_dir();
    char *setting = xformat("%s, %d SMs, driver %d, kernels %.16s", card, sms, driver, backend_matmuls_digest().hex);
    tuning->folder = xformat("%s/tuning", cache);
    tuning->path = xformat("%s/%.16s.json", tuning->folder, sha256_of(setting, strlen(setting)).hex);
    if (json_load(&tuning->file, tuning->path, MAX_FILE_BYTES, &(Error){0}) < 0 ||
        json_number(tuning->file, "version", 0) != TUNING_VERSION ||
        !cJSON_IsObject(json_get(tuning->file, "shapes"))) {
        cJSON_Delete(tuning->file);
        tuning->file = cJSON_CreateObject();
        cJSON_AddNumberToObject(tuning->file, "version", TUNING_VERSION);
        cJSON_AddStringToObject(tuning->file, "card", setting);
        cJSON_AddObjectToObject(tuning->file, "shapes");
    }
    free(cache);
    free(setting);
    return tuning;
}

void tuning_close(Tuning *tuning)
{
    if (!tuning)
        return;
    cJSON_Delete(tuning->file);
    free(tuning->folder);
    free(tuning->path);
    free(tuning);
}

static void remember(Tuning *tuning, const char *key, int algorithm, const int *microseconds, int count)
{
    cJSON *shapes = cJSON_GetObjectItemCaseSensitive(tuning->file, "shapes");
    cJSON_DeleteItemFromObjectCaseSensitive(shapes, key);
    cJSON *entry = cJSON_AddObjectToObject(shapes, key);
    cJSON_AddNumberToObject(entry, "algorithm", algorithm);
    cJSON_AddItemToObject(entry, "microseconds", cJSON_CreateIntArray(microseconds, count));
    Buffer text = {0};
    Error ignored;
    json_append(&text, tuning->file);
    if (dir_make(tuning->folder, &ignored) == 0)
        file_replace(tuning->path, text.data, text.size, 0644, &ignored);
    buffer_free(&text);
}

// The algorithms take turns, and the order changes: the clock sags under load, which would favour whichever ran first.
// Each timed pair follows an untimed run of the same algorithm, which also loads its code.
static void time_ways(Cuda *cuda, float *milliseconds, const int *working, int count, RunAlgorithm *run,
                      const void *context)
{
    cudaEvent_t marks[ROUNDS][MAX_WAYS][2];
    for (int round = 0; round < ROUNDS; round++) {
        for (int turn = 0; turn < count; turn++) {
            int algorithm = round % 2 ? count - 1 - turn : turn;
            for (int end = 0; end < 2; end++) {
                run(cuda, context, working[algorithm]);
                if (end)
                    run(cuda, context, working[algorithm]);
                marks[round][algorithm][end] = NULL;
                if (CUDA_TRY(cuda, cudaEventCreate(&marks[round][algorithm][end])))
                    CUDA_TRY(cuda, cudaEventRecord(marks[round][algorithm][end], cuda->stream));
            }
        }
    }
    CUDA_TRY(cuda, cudaStreamSynchronize(cuda->stream));
    for (int algorithm = 0; algorithm < count; algorithm++) {
        float total = 0, slowest = 0; // a stall of the host can spoil one round
        for (int round = 0; round < ROUNDS; round++) {
            float elapsed = 0;
            CUDA_TRY(cuda, cudaEventElapsedTime(&elapsed, marks[round][algorithm][0], marks[round][algorithm][1]));
            total += elapsed;
            slowest = elapsed > slowest ? elapsed : slowest;
            cudaEventDestroy(marks[round][algorithm][0]);
            cudaEventDestroy(marks[round][algorithm][1]);
        }
        milliseconds[algorithm] = (total - slowest) / (2 * (ROUNDS - 1));
    }
}

// A library may offer an algorithm that it then cannot launch. If none runs, the last failure stands.
static int list_working(int *working, Cuda *cuda, int count, RunAlgorithm *run, const void *context)
{
    int found = 0;
    for (int algorithm = 0; algorithm < count; algorithm++) {
        run(cuda, context, algorithm);
        if (!cuda->failed) {
            working[found++] = algorithm;
        } else if (found || algorithm + 1 < count) {
            progress_note("Warning: one algorithm is left out: %s", cuda->error.message);
            cuda->failed = false;
            cudaGetLastError();
        }
    }
    return found;
}

int tuning_choose(Cuda *cuda, const char *key, int count, RunAlgorithm *run, const void *context)
{
    count = count < MAX_WAYS ? count : MAX_WAYS;
    if (count < 2 || cuda->backend.options.deterministic || cuda->backend.options.untuned)
        return 0;
    const cJSON *entry = json_get(json_get(cuda->tuning->file, "shapes"), key);
    double known = json_number(entry, "algorithm", -1);
    if (known >= 0 && known < count && cJSON_GetArraySize(json_get(entry, "microseconds")) == count)
        return (int)known;
    if (!cuda->backend.rehearsing || cuda->failed)
        return 0;

    float milliseconds[MAX_WAYS] = {0};
    int microseconds[MAX_WAYS] = {0}, working[MAX_WAYS] = {0}, best = 0;
    int found = list_working(working, cuda, count, run, context);
    time_ways(cuda, milliseconds, working, found, run, context);
    for (int i = 0; i < found; i++) {
        microseconds[working[i]] = (int)(1e3F * milliseconds[i]);
        best = milliseconds[i] < milliseconds[best] ? i : best;
    }
    if (!cuda->failed)
        remember(cuda->tuning, key, working[best], microseconds, count);
    return working[best];
}
