// The dashboard's main view.
#pragma once

#include "report/terminal/screen.h"
#include "report/terminal/watch.h"

// Draws everything but the line of keys. `selected` is the index of a row of the night, or -1.
// Returns how many experiments the table has room for.
int panels_draw(Area area, const Watch *watch, int selected);
