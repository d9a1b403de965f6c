// The top of the report: the gain and how sure it is, what changed, what it cost, and how to reproduce it.
#pragma once

#include "report/influence.h"
#include "report/page.h"

void report_add_answer(Page *page, const Night *night, const Influences *influences);
