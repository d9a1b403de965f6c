// A source may declare a function, type, variable or macro under a name that ops.h has too, as one written for an
// earlier ops.h will. The name is then the source's own from there on, which this brings about by renaming it.
#pragma once

#include "plan/source.h"

// Both texts with such names renamed, on the same lines. The caller releases the result.
Source own_names_rename(const Source *source);
