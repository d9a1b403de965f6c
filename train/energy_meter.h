// What a step costs in joules, from the card's energy counter. The counter moves only about every 100 ms, which is more
// than many a step takes. So a thread notes when it moves, and a step is charged at the power between the last two
// notes.
#pragma once

#include "backends/hardware.h"

typedef struct EnergyMeter EnergyMeter;

// NULL where there is no counter, which the other functions accept. The hardware must outlive the meter.
EnergyMeter *energy_meter_start(const Hardware *hardware);
// The joules of a step that has just ended, or 0 if the power is not known yet.
double energy_meter_charge(EnergyMeter *meter, double step_seconds);
// Releases the meter. Gives the mean joules of the steps that it could charge, or 0 for none.
double energy_meter_stop(EnergyMeter *meter);
