// What the user is told at the end of a run.
#pragma once

#include "records/tag_store.h"

void tag_say_results(TagStore *store, const char *ending);
