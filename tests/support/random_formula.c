#include "tests/support/random_formula.h"

#include "base/buffer.h"
#include "base/memory.h"
#include "formula/derive.h"
#include "formula/parse.h"

#include <stdlib.h>

static const char *const names[RANDOM_FORMULA_OPERANDS] = {"x", "y", "n", "v", "h", "t", "s"};

// Each @ is a smaller formula. The last four need rows that are tokens.
static const char *const forms[] = {
    "(@ + @)",
    "(@ - @)",
    "(@ * @)",
    "(@ / (1.5 + sin(@)))",
    "min(@, @)",
    "max(@, @)",
    "pow(2 + cos(@), tanh(@))",
    "exp(tanh(@))",
    "expm1(sin(@))",
    "log(2 + tanh(@))",
    "log1p(square(@))",
    "sqrt(1 + abs(@))",
    "rsqrt(1 + @^2)",
    "sigmoid(@)",
    "erf(@)",
    "silu(@)",
    "gelu(@)",
    "softplus(@)",
    "(-relu(@))",
    "clamp(@, -0.5, 0.5)",
    "(channel() < 9 ? @ : @)",
    "mean(@)",
    "mean(@, 2)",
    "(0.2 * sum(@, 4))",
    "max(@ + x)",
    "amax(@ + y, 4)",
    "norm(@ + x, 2)",
    "rms(@ + y)",
    "softmax(@, 4)",
    "(logsumexp(@) - 3)",
    "prev(@, 1)",
    "prev(@, 3)",
    "(@ * mask(0.3) + noise(2))",
    "(@ * cos(position()))",
};

static void append_formula(Buffer *out, Random *random, int depth, size_t form_count) // NOLINT(misc-no-recursion)
{
    if (depth == 0) {
        buffer_puts(out, names[random_below(random, RANDOM_FORMULA_OPERANDS)]);
        return;
    }
    for (const char *at = forms[random_below(random, form_count)]; *at; at++)
        if (*at == '@')
            append_formula(out, random, depth - 1, form_count);
        else
            buffer_putc(out, *at);
}

char *random_formula(Random *random, int depth, bool with_tokens)
{
    Buffer text = {0};
    append_formula(&text, random, depth, COUNT_OF(forms) - (with_tokens ? 0 : 4));
    return buffer_take(&text);
}

ProgramSlot random_formula_slot(int operand, int width)
{
    const int cols[RANDOM_FORMULA_OPERANDS] = {width, width, 2, width, 4, 8, 1};
    return (ProgramSlot){operand < 2 ? SLOT_ACTIVATION : SLOT_FP32, cols[operand], operand < 3, operand == 5};
}

int random_formula_program(Program **out, const char *text, int width, bool training, bool backward, Error *err)
{
    ProgramDraft draft = {.graph = formula_graph_new(width)};
    Bindings bindings = {0};
    int leaves[RANDOM_FORMULA_OPERANDS], gradients[RANDOM_FORMULA_OPERANDS], result = 0;
    for (int i = 0; i < RANDOM_FORMULA_OPERANDS; i++) {
        leaves[i] = formula_load(draft.graph, program_add_slot(&draft, random_formula_slot(i, width)));
        bindings_add(&bindings, names[i], leaves[i], err);
    }
    Dialect dialect = {.has_tokens = true, .training = training};
    int status = formula_parse(&result, draft.graph, &bindings, &dialect, text, err);
    program_add_store(&draft, random_formula_slot(0, width), result);
    if (status == 0 && backward) {
        int seed = formula_load(draft.graph, program_add_slot(&draft, random_formula_slot(0, width)));
        formula_derive(gradients, draft.graph, result, seed, leaves, RANDOM_FORMULA_OPERANDS);
        for (int i = 0; i < RANDOM_FORMULA_OPERANDS; i++)
            program_add_gradient(&draft, random_formula_slot(i, width), gradients[i], 0);
    }
    if (status == 0)
        status = program_build(out, &draft, err);
    free(draft.graph);
    return status;
}
