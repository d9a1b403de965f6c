// Stands in for libnvidia-ml.so.1. A card's UUID is the list of its processes: "PID:BYTES PID:BYTES", or the
// power that its energy counter counts: "700 W".
#include <stdio.h>
#include <string.h>
#include <time.h>

typedef struct {
    unsigned pid;
    unsigned long long used;
    unsigned gpu_instance, compute_instance;
} ProcessInfo;

int nvmlInit_v2(void)
{
    return 0;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, const char **card)
{
    *card = uuid;
    return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(const char *card, unsigned *count, ProcessInfo *out)
{
    int length = 0;
    for (*count = 0; sscanf(card, "%u:%llu%n", &out->pid, &out->used, &length) == 2; out++, card += length)
        ++*count;
    return 0;
}

// It moves every 100 ms, as an H100's does.
int nvmlDeviceGetTotalEnergyConsumption(const char *card, unsigned long long *millijoules)
{
    enum { NOT_SUPPORTED = 3 };
    unsigned long long watts = 0;
    struct timespec now;
    if (!strchr(card, 'W') || sscanf(card, "%llu", &watts) != 1)
        return NOT_SUPPORTED;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *millijoules = watts * 100 * (now.tv_sec * 10 + now.tv_nsec / 100000000);
    return 0;
}
