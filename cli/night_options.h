// How status, report and compare choose what to show.
#pragma once

#include "cli/command.h"
#include "report/night/night.h"

extern const Option night_options[]; // --dataset --tag

// Reads each operand, or else the current folder. Release *out with nights_free, also on failure.
int night_options_read(Nights *out, const Args *args, Error *err);
// The same, and fails if that finds nothing.
int night_options_require(Nights *out, const Args *args, Error *err);
// The file that --output names, `name` within it if it is a folder, or else `fallback`. The caller frees the result.
char *output_path(const Args *args, const char *name, const char *fallback);
