// Plans of an earlier release become formulas, and plans with too much in formulas are refused.
#include "base/file.h"
#include "base/memory.h"
#include "plan/compile.h"
#include "plan/formula.h"
#include "tests/support/check.h"

#include <stdlib.h>
#include <string.h>

#define STORED SOURCE_DIR "/tests/stored/0.1.0-ops/"

TEST(a_stored_plan_is_what_its_source_makes_today)
{
    Error err;
    Buffer text = {0}, model = {0};
    Plan *stored = NULL, *today = NULL;
    assert_ok(file_read(&text, STORED "plan.json", PLAN_MAX_BYTES, &err));
    assert_ok(file_read(&model, STORED "model.c.txt", SOURCE_MAX_BYTES, &err));
    assert_contains(text.data, "\"version\":1");
    assert_ok(plan_parse(&stored, text.data, text.size, &err));
    assert_ok(
        source_build_plan(&today, &(Source){"", model.data}, &(CompileOptions){16, 300, SANDBOX_OFF, NULL}, &err));
    assert_string_equal(stored->hash.hex, today->hash.hex);
    plan_free(stored);
    plan_free(today);
    buffer_free(&text);
    buffer_free(&model);
}

// A chain of `count` formulas between an embedding and a head.
static int parse_chain(int count, const char *text, Error *err)
{
    Buffer json = {0};
    buffer_puts(&json, "{\"version\":1,\"seq\":4,\"vocab\":8,\"tokens_per_step\":4,\"rows\":1,"
                       "\"groups\":[{\"name\":\"g\",\"eps\":1}],"
                       "\"params\":[{\"name\":\"e\",\"rows\":8,\"cols\":8,\"group\":1}],"
                       "\"nodes\":[{\"name\":\"e\",\"op\":\"embed\",\"weight\":1,\"width\":8}");
    for (int id = 1; id <= count; id++)
        buffer_printf(&json,
                      ",{\"name\":\"f\",\"op\":\"compute\",\"width\":8,"
                      "\"formula\":{\"text\":\"%s\",\"operands\":[{\"name\":\"x\",\"tensor\":%d}]}}",
                      text, id);
    buffer_printf(&json, ",{\"name\":\"h\",\"op\":\"head_loss\",\"weight\":1,\"x\":%d}]}", count + 1);
    Plan *plan = NULL;
    int status = plan_parse(&plan, json.data, json.size, err);
    plan_free(plan);
    buffer_free(&json);
    return status;
}

static char *repeated(const char *piece, int count)
{
    Buffer text = {0};
    while (count--)
        buffer_puts(&text, piece);
    buffer_puts(&text, "x");
    return buffer_take(&text);
}

TEST(formulas_past_a_limit_are_refused)
{
    static const struct {
        int formulas, repeats;
        const char *piece, *words;
    } cases[] = {
        {4000, 60, "x = x * sin(x);", "operations in all"}, {4000, 70, "u=softmax(x);", "operations in all"},
        {1, 1000, "x + x + ", "at most 4096 bytes"},        {1, 100, "(", "nests at most 48 deep"},
        {1, 40, "x = x + prev(x * x);", "split it in two"},
    };
    Error err;
    assert_ok(parse_chain(1000, "x + prev(x)", &err));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *text = repeated(cases[i].piece, cases[i].repeats);
        assert_fails(parse_chain(cases[i].formulas, text, &err), cases[i].words);
        free(text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stored_plan_is_what_its_source_makes_today),
        cmocka_unit_test(formulas_past_a_limit_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
