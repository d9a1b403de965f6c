// Asks NVIDIA's tools about a judged kernel, where they are installed. What they say is advice, and changes no verdict.
#pragma once

#include "kernel_search/judge/implementation.h"

// Fills in Nsight Compute's summary of a correct kernel, or compute-sanitizer's findings on one that failed a call.
void implementation_diagnose(Implementation *who, const Task *task, const Testbed *testbed);
