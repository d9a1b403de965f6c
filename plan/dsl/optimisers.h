// The optimisers.
#ifndef OPS_DEFINITIONS

// ---- Optimisers: each parameter belongs to one group ----

typedef struct {
    double lr, beta1, beta2, eps, decay; // decay is decoupled, and multiplied by the rate
    Schedule lr_schedule, decay_schedule;
} AdamW;
Group adamw(Model *m, const char *name, AdamW options);

// Nesterov momentum, orthogonalised by Newton-Schulz, scaled by a running variance of rows or columns (beta2), with
// decay only where it agrees with the update. For matrices only. The rate is multiplied by sqrt(max(1, rows/cols)).
typedef struct {
    double lr, beta2, decay;
    Schedule momentum; // the value itself
    Schedule lr_schedule, decay_schedule;
    int steps;                       // of Newton-Schulz, 1 to 12
    const double (*coefficients)[3]; // [steps] of (a, b, c):  X = a X + (b A + c A A) X, with A = X X^T
} Muon;
Group muon(Model *m, const char *name, Muon options);

// For n-gram tables only: no momentum (leave beta1 out), and one variance a row. Half AdamW's memory and time.
Group row_rmsprop(Model *m, const char *name, AdamW options);

#else

static List *open_group(Model *m, const char *name, const char *optimiser, AdamW options)
{
    List *group = &m->groups;
    if (group->count == MAX_GROUPS)
        refuse("%s: a model has at most %d groups", name, MAX_GROUPS);
    m->group_names[group->count + 1] = join("", name);
    open_item(group, join("", name).text);
    word(group, "optimiser", optimiser);
    number(group, "lr", options.lr);
    number(group, "beta1", options.beta1);
    number(group, "beta2", options.beta2);
    number(group, "eps", options.eps);
    number(group, "decay", options.decay);
    number(group, "lr_schedule", options.lr_schedule.id);
    number(group, "decay_schedule", options.decay_schedule.id);
    return group;
}

Group adamw(Model *m, const char *name, AdamW options)
{
    return (Group){close_item(open_group(m, name, "adamw", options))};
}

Group row_rmsprop(Model *m, const char *name, AdamW options)
{
    return (Group){close_item(open_group(m, name, "row_rmsprop", options))};
}

Group muon(Model *m, const char *name, Muon options)
{
    if (!options.coefficients || options.steps < 1 || options.steps > 12)
        refuse("%s: Muon has %d steps; give it 1 to 12, and coefficients for each", name, options.steps);
    AdamW shared = {.lr = options.lr,
                    .beta2 = options.beta2,
                    .decay = options.decay,
                    .lr_schedule = options.lr_schedule,
                    .decay_schedule = options.decay_schedule};
    List *group = open_group(m, name, "muon", shared);
    number(group, "momentum_schedule", options.momentum.id);
    numbers(group, "coefficients", (const double *)options.coefficients, 3 * options.steps);
    return (Group){close_item(group)};
}

#endif
