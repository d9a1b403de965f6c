// Runs a program on the host, where activations are fp32. The result does not depend on the number of threads.
#pragma once

#include "formula/program.h"

void program_interpret(const FormulaArgs *args);
