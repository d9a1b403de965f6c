// The terminal dashboard. It only reads, so leaving it stops nothing.
#pragma once

#include "report/terminal/watch.h"

// Shows what `watch` is set to until the user leaves. `ascii` draws without UTF-8 even where the locale has it.
int dashboard_run(Watch *watch, bool ascii, Error *err);
