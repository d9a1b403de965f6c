#include "train/energy_meter.h"

#include "base/clock.h"
#include "base/memory.h"

#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

static const double POLL_SECONDS = 0.005, SHORTEST_SPAN = 0.15, LONGEST_SPAN = 1;

struct EnergyMeter {
    const Hardware *hardware;
    pthread_t thread;
    int stop; // an eventfd
    _Atomic double watts;
    double joules; // of the steps that were charged
    int64_t steps;
};

// False if the meter was stopped meanwhile.
static bool rest(const EnergyMeter *meter, double seconds)
{
    return poll(&(struct pollfd){meter->stop, POLLIN, 0}, 1, (int)(1e3 * seconds)) <= 0;
}

// Returns as the counter moves, with its new value. Negative if the meter was stopped or the counter failed.
static double next_count(const EnergyMeter *meter)
{
    double before = hardware_joules(meter->hardware), now = before;
    while (now >= 0 && now == before)
        now = rest(meter, POLL_SECONDS) ? hardware_joules(meter->hardware) : -1;
    return now;
}

// The spans grow, so that a few steps get a figure and a long training is seldom disturbed.
static void *follow_counter(void *argument)
{
    EnergyMeter *meter = argument;
    double count = next_count(meter), began = clock_now(), at = began;
    while (count >= 0 && rest(meter, fmin(SHORTEST_SPAN + (at - began) / 10, LONGEST_SPAN))) {
        double next = next_count(meter), now = clock_now();
        meter->watts = fmax(next - count, 0) / (now - at);
        count = next;
        at = now;
    }
    return NULL;
}

EnergyMeter *energy_meter_start(const Hardware *hardware)
{
    if (hardware_joules(hardware) < 0)
        return NULL;
    EnergyMeter *meter = xmalloc(sizeof *meter);
    *meter = (EnergyMeter){.hardware = hardware, .stop = eventfd(0, EFD_CLOEXEC)};
    if (meter->stop >= 0 && pthread_create(&meter->thread, NULL, follow_counter, meter) == 0)
        return meter;
    if (meter->stop >= 0)
        close(meter->stop);
    free(meter);
    return NULL;
}

double energy_meter_charge(EnergyMeter *meter, double step_seconds)
{
    if (!meter)
        return 0;
    double joules = meter->watts * step_seconds;
    if (joules > 0) {
        meter->joules += joules;
        meter->steps++;
    }
    return joules;
}

double energy_meter_stop(EnergyMeter *meter)
{
    if (!meter)
        return 0;
    eventfd_write(meter->stop, 1);
    pthread_join(meter->thread, NULL);
    close(meter->stop);
    double mean = meter->steps ? meter->joules / (double)meter->steps : 0;
    free(meter);
    return mean;
}
