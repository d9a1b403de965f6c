// The terminal dashboard. It only reads, so leaving it stops nothing.
#pragma once

#include "report/terminal/screen.h"
#include "report/terminal/watch.h"

// Shows what `watch` is set to until the user leaves. `ascii` draws without UTF-8 even where the locale has it.
int dashboard_run(Watch *watch, bool ascii, Error *err);

// Draws the main view, but for the line of keys. `selected` is the index of a row of the night, or -1.
// Returns how many experiments the table has room for.
int panels_draw(Area area, const Watch *watch, int selected);
