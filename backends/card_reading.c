// Live figures from NVML, which comes with the driver. Its calls return 0 on success and may be made from any thread.
#include "backends/hardware.h"

#include "base/memory.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

// From nvml.h.
enum { NVML_CLOCK_SM = 1, NVML_CLOCK_MEMORY = 2, NVML_SENSOR_GPU = 0, NVML_INSUFFICIENT_SIZE = 7 };
typedef struct {
    unsigned long long total, free, used;
} NvmlMemory;
typedef struct {
    unsigned gpu, memory;
} NvmlLoad;
typedef struct {
    unsigned pid;
    unsigned long long used; // all ones if it is not known
    unsigned gpu_instance, compute_instance;
} NvmlProcess;
#define LIST_PROCESSES "nvmlDeviceGetComputeRunningProcesses_v3"

enum { MAX_PROCESSES = 256 };

static void *nvml; // NULL if it is missing or does not start

static void nvml_start(void)
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
    int (*init)(void) = library ? dlsym(library, "nvmlInit_v2") : NULL;
    if (init && init() == 0)
        nvml = library;
}

static bool query(void *out, void *card, const char *function)
{
    int (*call)(void *, void *) = dlsym(nvml, function);
    return call && call(card, out) == 0;
}

static double query_watts(void *card, const char *function)
{
    unsigned milliwatts = 0;
    return query(&milliwatts, card, function) ? milliwatts / 1e3 : -1;
}

static double query_sensor(void *card, const char *function, int sensor)
{
    int (*call)(void *, int, unsigned *) = dlsym(nvml, function);
    unsigned value = 0;
    return call && call(card, sensor, &value) == 0 ? (double)value : -1;
}

// Offered no room, the call says how many entries it has.
static int count_processes(void *card)
{
    int (*call)(void *, unsigned *, void *) = dlsym(nvml, LIST_PROCESSES);
    unsigned count = 0;
    int status = call ? call(card, &count, NULL) : -1;
    return status == 0 || status == NVML_INSUFFICIENT_SIZE ? (int)count : -1;
}

static void read_throttle(CardReading *out, void *card)
{
    static const struct {
        unsigned long long bits;
        const char *name;
    } reasons[] = {
        {0x2, "clocks set by the user"}, {0x4, "power cap"},    {0x8, "hardware slowdown"},
        {0x20 | 0x40, "thermal"},        {0x80, "power brake"},
    };
    unsigned long long bits = 0;
    if (!query(&bits, card, "nvmlDeviceGetCurrentClocksEventReasons") &&
        !query(&bits, card, "nvmlDeviceGetCurrentClocksThrottleReasons")) // its name before driver 535
        return;
    for (size_t i = 0; i < COUNT_OF(reasons); i++) {
        size_t used = strlen(out->throttle);
        if (bits & reasons[i].bits)
            snprintf(out->throttle + used, sizeof out->throttle - used, "%s%s", used ? ", " : "", reasons[i].name);
    }
}

// NULL if NVML does not know it.
static void *find_card(const Hardware *hardware)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!hardware->uuid[0])
        return NULL;
    pthread_once(&once, nvml_start);
    // By UUID, because NVML numbers the cards in its own way.
    int (*find)(const char *, void **) = nvml ? dlsym(nvml, "nvmlDeviceGetHandleByUUID") : NULL;
    void *card = NULL;
    return find && find(hardware->uuid, &card) == 0 ? card : NULL;
}

size_t hardware_own_memory(const Hardware *hardware, size_t allocated, size_t overhead)
{
    void *card = find_card(hardware);
    int (*list)(void *, unsigned *, NvmlProcess *) = card ? dlsym(nvml, LIST_PROCESSES) : NULL;
    NvmlProcess processes[2 * MAX_PROCESSES]; // with room to spare, as some drivers of series 535 write longer entries
    unsigned count = MAX_PROCESSES;
    if (!list || list(card, &count, processes) != 0)
        count = 0;
    // NVML gives the host's process ids. In a container ours is another, but a lone process can only be this one.
    for (const NvmlProcess *p = processes; p < processes + count; p++)
        if ((count == 1 || p->pid == (unsigned)getpid()) && p->used >= allocated && p->used != ULLONG_MAX)
            return (size_t)p->used;
    return allocated + overhead;
}

DriverRelease hardware_driver_release(const Hardware *hardware)
{
    DriverRelease release = {""};
    int (*call)(char *, unsigned) = find_card(hardware) ? dlsym(nvml, "nvmlSystemGetDriverVersion") : NULL;
    return call && call(release.text, sizeof release.text) == 0 ? release : (DriverRelease){""};
}

double hardware_joules(const Hardware *hardware)
{
    void *card = find_card(hardware);
    unsigned long long millijoules = 0;
    return card && query(&millijoules, card, "nvmlDeviceGetTotalEnergyConsumption") ? (double)millijoules / 1e3 : -1;
}

bool hardware_read(CardReading *out, const Hardware *hardware)
{
    void *card = find_card(hardware);
    if (!card)
        return false;
    NvmlMemory memory = {0};
    NvmlLoad load = {0};
    bool has_memory = query(&memory, card, "nvmlDeviceGetMemoryInfo");
    bool has_load = query(&load, card, "nvmlDeviceGetUtilizationRates");
    *out = (CardReading){
        .memory_used_mb = has_memory ? (double)memory.used / 0x1p20 : -1,
        .memory_total_mb = has_memory ? (double)memory.total / 0x1p20 : -1,
        .load_percent = has_load ? (double)load.gpu : -1,
        .sm_clock_mhz = query_sensor(card, "nvmlDeviceGetClockInfo", NVML_CLOCK_SM),
        .max_sm_clock_mhz = query_sensor(card, "nvmlDeviceGetMaxClockInfo", NVML_CLOCK_SM),
        .memory_clock_mhz = query_sensor(card, "nvmlDeviceGetClockInfo", NVML_CLOCK_MEMORY),
        .power_watts = query_watts(card, "nvmlDeviceGetPowerUsage"),
        .power_limit_watts = query_watts(card, "nvmlDeviceGetEnforcedPowerLimit"),
        .temperature_celsius = query_sensor(card, "nvmlDeviceGetTemperature", NVML_SENSOR_GPU),
        .processes = count_processes(card),
    };
    read_throttle(out, card);
    return true;
}

static void add_if_known(cJSON *json, const char *key, double value)
{
    if (value >= 0)
        cJSON_AddNumberToObject(json, key, value);
}

cJSON *card_reading_to_json(const CardReading *reading)
{
    cJSON *json = cJSON_CreateObject();
    add_if_known(json, "memory_used_mb", reading->memory_used_mb);
    add_if_known(json, "memory_total_mb", reading->memory_total_mb);
    add_if_known(json, "load_percent", reading->load_percent);
    add_if_known(json, "sm_clock_mhz", reading->sm_clock_mhz);
    add_if_known(json, "max_sm_clock_mhz", reading->max_sm_clock_mhz);
    add_if_known(json, "memory_clock_mhz", reading->memory_clock_mhz);
    add_if_known(json, "power_watts", reading->power_watts);
    add_if_known(json, "power_limit_watts", reading->power_limit_watts);
    add_if_known(json, "temperature_celsius", reading->temperature_celsius);
    add_if_known(json, "processes", reading->processes);
    cJSON_AddStringToObject(json, "throttle", reading->throttle);
    return json;
}
