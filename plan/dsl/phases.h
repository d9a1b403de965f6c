// Phases.
#ifndef OPS_DEFINITIONS

// Phases change the model or training() during the run, at no cost:  int p = phase_number(m, 0.3, 0.7);  is 0 until 0.3
// of the budget, then 1, and 2 from 0.7. build() runs once for each phase, up to 8. They share parameters and groups by
// name, and each trains those that it uses. The last phase's model is scored.
#define phase_number(m, ...) phase_among(m, (double[]){__VA_ARGS__}, sizeof((double[]){__VA_ARGS__}) / sizeof(double))
int phase_among(Model *m, const double *starts, int count);

#else

static bool add_phase(Phases *phases, double start)
{
    if (!(start > 0 && start < 1))
        refuse("phase_number: a phase starts at %g; use a share of the budget between 0 and 1", start);
    int place = 0;
    while (place < phases->count && phases->starts[place] < start - 1e-9)
        place++;
    if (place < phases->count && phases->starts[place] <= start + 1e-9)
        return false;
    if (phases->count == MAX_PHASES)
        refuse("phase_number: a run has at most %d phases", MAX_PHASES);
    memmove(&phases->starts[place + 1], &phases->starts[place], (size_t)(phases->count++ - place) * sizeof(double));
    phases->starts[place] = start;
    return true;
}

int phase_among(Model *m, const double *starts, int count)
{
    Phases *phases = m->phases;
    int passed = 0;
    bool added = false;
    for (int i = 0; i < count; i++) {
        added |= add_phase(phases, starts[i]);
        passed += starts[i] <= phases->starts[m->phase] + 1e-9;
    }
    if (added)
        longjmp(phases->start_again, 1);
    return passed;
}

#endif
