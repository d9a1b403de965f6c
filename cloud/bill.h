// What is being billed.
#pragma once

#include "cloud/ocean.h"

// The hourly price times the droplet's age.
double bill_so_far(const Droplet *droplet);
// Prints the droplets and volumes that we made, with their cost, as tables or as JSON.
int bill_print(const Ocean *ocean, bool as_json, Error *err);
