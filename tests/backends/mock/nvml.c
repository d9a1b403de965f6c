// Stands in for libnvidia-ml.so.1. A card's UUID is the list of its processes: "PID:BYTES PID:BYTES".
#include <stdio.h>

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
