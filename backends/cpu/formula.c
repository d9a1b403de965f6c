#include "backends/cpu/kernels.h"
#include "formula/interpret.h"

void cpu_formula(Backend *self, const FormulaArgs *args)
{
    (void)self;
    program_interpret(args);
}
