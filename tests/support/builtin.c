#include "tests/support/builtin.h"

#include "base/memory.h"
#include "tests/support/check.h"

#include <stdlib.h>
#include <string.h>

Source builtin_with(const char *assignments)
{
    Error err;
    Source source = source_builtin();
    char *copy = xstrdup(assignments), *rest = copy;
    for (const char *word; (word = strsep(&rest, " "));)
        if (*word)
            assert_ok(source_assign(&source, word, &err));
    free(copy);
    return source;
}

Plan *builtin_plan(const char *assignments, int seq, int vocab)
{
    Error err;
    Source source = builtin_with(assignments);
    Hardware cpu = {.tier = TIER_CPU, .memory_bytes = (int64_t)1 << 40};
    Plan *plan = NULL;
    assert_ok(source_resolve(&plan, &source, &(CompileOptions){seq, vocab, SANDBOX_IF_AVAILABLE, &cpu}, &err));
    source_free(&source);
    return plan;
}
