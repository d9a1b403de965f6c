// Which rows of a results file are one run, whose scores compare.
#pragma once

#include "report/night/table_reader.h"

// Where files were joined, a header and then a baseline begin another run.
bool table_row_begins_run(const TableRow *line);
// False if the row names another tag, dataset, card or protocol than the night, which has rows already.
bool table_row_belongs_to(const TableRow *line, const Night *night);
