// The optimisers.
#ifndef OPS_DEFINITIONS

// ---- Optimisers: each parameter belongs to one group ----

typedef struct {
    double lr, beta1, beta2, eps, decay; // decay is decoupled, and multiplied by the rate
    Schedule lr_schedule, decay_schedule;
    Schedule beta1_schedule, beta2_schedule; // if given, the betas themselves
    int every;                               // as in OptimiserRule
} AdamW;
Group adamw(Model *m, const char *name, AdamW options);
// For n-gram tables: no momentum (leave beta1 out), and one variance a row. Half AdamW's memory and time.
Group row_rmsprop(Model *m, const char *name, AdamW options);

// For matrices only. MUON_RULE, below, says what it does.
typedef struct {
    double lr, beta2, decay;
    Schedule momentum; // the value itself
    Schedule lr_schedule, decay_schedule;
    int steps;                       // of Newton-Schulz, 1 to 12
    const double (*coefficients)[3]; // [steps] of (a, b, c):  X = a X + (b A + c A A) X, with A = X X^T
    Schedule beta2_schedule;         // as in AdamW
    int every, block_rows;           // as in OptimiserRule
} Muon;
Group muon(Model *m, const char *name, Muon options);

// Other optimisers, at the same speed.
//   optimiser_rule(m, "sgd", (OptimiserRule){formula("v = b * v + g; w -= lr * v", b), .lr = 0.1, .per_weight = "v"})
// The rule's statements assign to w, a [rows, cols] parameter, and to its states. It reads w, its gradient g, lr (times
// lr_schedule), step (from 1), rows, cols, and its operands: numbers and Schedules. mean(), sum(), norm() and the like
// run along each row. There are also column_mean(a), line_mean(a), total(a), the sum of all, and orthogonalise(a).
// For SOAP and the like: matmul(a, b), where either may be transpose(x), and qr(a), a square's orthonormal factor:
//   l += matmul(g, transpose(g)); q = step == 10 * floor(step / 10) ? qr(matmul(l, q)) : q
// qr() is slow; in just this form it runs only when chosen. Squares (at most 4096 a side) go value by value only with
// their like and numbers, and reduce only by total().
// On an n-gram table it runs on the used rows alone, so a per_row state with "uses += 1" counts a row's uses; nothing
// there may look across rows.
typedef struct {
    Formula rule;
    double lr;
    Schedule lr_schedule;
    // The names of states, such as "m v", which start at 0. A line is a row if rows >= cols, else a column.
    const char *per_weight, *per_row, *per_column, *per_line, *per_tensor;
    int every;      // it steps only once in so many, on the mean of their gradients
    int block_rows; // each block of so many rows, such as a head's, is stepped as a matrix of its own
    int steps;      // with coefficients, for orthogonalise()
    const double (*coefficients)[3];
    const char *rows_by_rows, *cols_by_cols; // square states
    const char *identity;                    // those of them that start as the identity
} OptimiserRule;
Group optimiser_rule(Model *m, const char *name, OptimiserRule options);

// clang-format off
// The rules of the three above, to start from. Muon's moment2 is per_line, and row_rmsprop's per_row.
#define ADAMW_RULE \
    "moment1 = beta1 * moment1 + (1 - beta1) * g; moment2 = beta2 * moment2 + (1 - beta2) * g * g;" \
    "w = w * (1 - lr * decay * decay_schedule)" \
    "  - lr / (1 - beta1^step) * moment1 / (sqrt(moment2 * (1 / (1 - beta2^step))) + eps)"
#define ROW_RMSPROP_RULE \
    "moment2 = beta2 * moment2 + (1 - beta2) * mean(g * g);" \
    "w = w * (1 - lr * decay * decay_schedule) - g * (lr / (sqrt(moment2 / (1 - beta2^step)) + eps))"
#define MUON_RULE \
    "moment1 = momentum * moment1 + (1 - momentum) * g; x = orthogonalise((1 - momentum) * g + momentum * moment1);" \
    "v = line_mean(x * x); moment2 = beta2 * moment2 + (1 - beta2) * v; f = rsqrt(max(moment2, 1e-10));" \
    "y = x * (f * (sqrt(total(v)) / max(sqrt(total(v * f * f)), 1e-10)));" \
    "w -= lr * sqrt(max(1, rows / cols)) * (y + decay * decay_schedule * w * (y * w >= 0))"
// clang-format on

#else

static bool lists_state(const char *names, const char *name, size_t length)
{
    for (const char *at = names ? names : ""; *at; at += strspn(at, " ,")) {
        if (strcspn(at, " ,") == length && strncmp(at, name, length) == 0)
            return true;
        at += strcspn(at, " ,");
    }
    return false;
}

static void check_identities(const char *group, const OptimiserRule *o)
{
    for (const char *at = o->identity ? o->identity + strspn(o->identity, " ,") : ""; *at; at += strspn(at, " ,")) {
        size_t length = strcspn(at, " ,");
        if (!lists_state(o->rows_by_rows, at, length) && !lists_state(o->cols_by_cols, at, length))
            refuse("group %s: .identity names %.*s; list it in .rows_by_rows or .cols_by_cols too", group, (int)length,
                   at);
        at += length;
    }
}

static void list_states(List *states, const char *span, const char *names, const char *identity)
{
    for (const char *at = names ? names + strspn(names, " ,") : ""; *at; at += strspn(at, " ,")) {
        char name[NAME_SIZE];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(at, " ,"), at);
        open_item(states, join("", name).text);
        word(states, "span", span);
        if (lists_state(identity, name, strlen(name)))
            number(states, "identity", 1);
        close_item(states);
        at += strcspn(at, " ,");
    }
}

Group optimiser_rule(Model *m, const char *name, OptimiserRule options)
{
    List *group = &m->groups, states = {.stream = group->stream};
    if (group->count == MAX_GROUPS)
        refuse("%s: a model has at most %d groups", name, MAX_GROUPS);
    if ((options.steps || options.coefficients) && (!options.coefficients || options.steps < 1 || options.steps > 12))
        refuse("%s: Newton-Schulz has %d steps; give it 1 to 12, and coefficients for each", name, options.steps);
    check_identities(name, &options);
    m->group_names[group->count + 1] = join("", name);
    open_item(group, join("", name).text);
    formula_member(group, "rule", &options.rule);
    number(group, "lr", options.lr);
    number(group, "lr_schedule", options.lr_schedule.id);
    number(group, "every", options.every == 1 ? 0 : options.every);
    number(group, "block_rows", options.block_rows);
    if (options.steps)
        numbers(group, "coefficients", (const double *)options.coefficients, 3 * options.steps);
    fputs(",\"states\":[", group->stream);
    list_states(&states, "weight", options.per_weight, NULL);
    list_states(&states, "row", options.per_row, NULL);
    list_states(&states, "column", options.per_column, NULL);
    list_states(&states, "line", options.per_line, NULL);
    list_states(&states, "tensor", options.per_tensor, NULL);
    list_states(&states, "rows_by_rows", options.rows_by_rows, options.identity);
    list_states(&states, "cols_by_cols", options.cols_by_cols, options.identity);
    fputc(']', group->stream);
    return (Group){close_item(group)};
}

static FormulaOperand scheduled_or(Schedule given, double otherwise)
{
    return given.id ? operand_of_schedule(given) : operand_of_number(otherwise);
}

Group adamw(Model *m, const char *name, AdamW o)
{
    FormulaOperand beta1 = scheduled_or(o.beta1_schedule, o.beta1), beta2 = scheduled_or(o.beta2_schedule, o.beta2);
    Formula rule = formula(ADAMW_RULE, beta1, beta2, o.eps, o.decay, o.decay_schedule);
    return optimiser_rule(
        m, name, (OptimiserRule){rule, o.lr, o.lr_schedule, .per_weight = "moment1 moment2", .every = o.every});
}

Group row_rmsprop(Model *m, const char *name, AdamW o)
{
    if (o.beta1 != 0 || o.beta1_schedule.id)
        refuse("group %s: it is given a beta1; row_rmsprop has no momentum, so leave it out", name);
    FormulaOperand beta2 = scheduled_or(o.beta2_schedule, o.beta2);
    Formula rule = formula(ROW_RMSPROP_RULE, beta2, o.eps, o.decay, o.decay_schedule);
    return optimiser_rule(m, name, (OptimiserRule){rule, o.lr, o.lr_schedule, .per_row = "moment2", .every = o.every});
}

Group muon(Model *m, const char *name, Muon o)
{
    if (!o.coefficients || o.steps < 1 || o.steps > 12)
        refuse("%s: Muon has %d steps; give it 1 to 12, and coefficients for each", name, o.steps);
    if (!o.momentum.id)
        refuse("group %s: Muon needs a momentum, such as schedule(m, BY_STEP, {0, 0.95})", name);
    FormulaOperand beta2 = scheduled_or(o.beta2_schedule, o.beta2);
    Formula rule = formula(MUON_RULE, o.momentum, beta2, o.decay, o.decay_schedule);
    return optimiser_rule(m, name,
                          (OptimiserRule){rule, o.lr, o.lr_schedule, .per_weight = "moment1", .per_line = "moment2",
                                          .every = o.every, o.block_rows, o.steps, o.coefficients});
}

#endif
