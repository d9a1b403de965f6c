#pragma once

enum { NORM_RSTD }; // in the `kept` of a norm that no mix computes
