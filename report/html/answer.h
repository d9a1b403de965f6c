// The top of the report: the gain and how sure it is, what changed, what it cost, and how to reproduce it.
#pragma once

#include "report/html/page.h"
#include "report/night/influence.h"

void report_add_answer(Page *page, const Night *night, const Influences *influences);
