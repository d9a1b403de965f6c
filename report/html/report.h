// The morning report: one night as an HTML page, with its charts also as SVG files beside it.
#pragma once

#include "report/html/page.h"
#include "report/night/influence.h"

// The top of the page: the gain and how sure it is, what was learned, what changed, what it cost, and how to reproduce
// it.
void report_add_answer(Page *page, const Night *night, const Influences *influences);
// The notebook and the ablations, if there are any.
void report_add_learned(Page *page, const Night *night);
int report_write(const Night *night, const char *path, Error *err);
// Where it goes unless the user says: beside a journal, or for a results file in the current folder. The caller frees
// it.
char *report_default_path(const Night *night);

// For the end of a run, whose claim on the tag it leaves alone. The caller frees *path, also on failure.
int report_write_for_run(char **path, const char *dataset_dir, const char *tag, Error *err);
