#include "agent/proposal.h"
#include "base/memory.h"
#include "tests/support/check.h"

#include <stdlib.h>
#include <string.h>

#define DEEPER "{\"description\": \"deeper\", \"set\": [{\"name\": \"DEPTH\", \"value\": \"9\"}], \"edits\": []}"

static const Source base = {.config = "#define DEPTH 8 // layers [2..20]\n#define PATTERN \"SL\"\n",
                            .model = "int a = 1;\nint b = 1;\naaa\n"};

TEST(finds_the_object_however_it_is_wrapped)
{
    const char *replies[] = {
        DEEPER,
        "\xef\xbb\xbf \r\n" DEEPER "\r\n",
        "```json\n" DEEPER "\n```",
        "Since f() { return 1; } is slow, I propose:\n" DEEPER "\nThat {should} help.",
        "A draft: {\"set\": [{\"name\": \"DEPTH\", \"value\": \"3\"}]} and the answer: " DEEPER,
        "Given {\"note\": 1}: " DEEPER " {\"confidence\": 0.5}",
        "[" DEEPER "]",
        "{\"description\": \"deeper\", \"set\": [{\"name\": \"DEPTH\", \"value\": 9}], \"edits\": null}",
        "{\"description\": \"deeper\", \"set\": {\"DEPTH\": 9}}",
    };
    for (size_t i = 0; i < COUNT_OF(replies); i++) {
        Proposal proposal;
        Error err;
        assert_ok(proposal_parse(&proposal, replies[i], &err));
        assert_string_equal(proposal.description, "deeper");
        assert_int_equal(proposal.change_count, 1);
        assert_string_equal(proposal.changes[0].name, "DEPTH");
        assert_string_equal(proposal.changes[0].value, "9");
        proposal_free(&proposal);
    }
}

TEST(says_what_is_wrong_with_a_reply)
{
    const char *cases[][2] = {
        {"", "not JSON"},
        {"Try a deeper model.", "it begins 'Try a deeper model.'"},
        {"{\"set\": [{\"name\": \"DEPTH\", \"value\": \"9\"}], \"edits\": [oops]}", "at byte 53, before 'oops]}'"},
        {"{\"set\": [{\"name\": \"DEPTH\", \"value\": \"9\"}", "not valid JSON"},
        {"{\"idea\": \"deeper\"}", "neither `set` nor `edits`"},
        {"{\"set\": \"DEPTH=9\"}", "`set` is not a list"},
        {"{\"set\": [{\"name\": \"A\", \"value\": 1}, {\"name\": \"DEPTH\"}]}", "set[1] needs"},
        {"{\"edits\": [{\"file\": \"train/model.c\", \"find\": \"a\"}]}", "edits[0] needs"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Proposal proposal;
        Error err;
        assert_fails(proposal_parse(&proposal, cases[i][0], &err), cases[i][1]);
    }
}

TEST(text_becomes_one_bounded_printable_line)
{
    Buffer reply = {0};
    buffer_puts(&reply, "{\"description\": \"a\\tb\\nc\\u001b[2J\", \"set\": [], \"wish\": \"");
    for (int i = 0; i < 1000; i++)
        buffer_puts(&reply, "\xc3\xa9");
    buffer_puts(&reply, "\"}");
    Proposal proposal;
    Error err;
    assert_ok(proposal_parse(&proposal, reply.data, &err));
    assert_string_equal(proposal.description, "a b c\xef\xbf\xbd[2J");
    assert_int_equal(strlen(proposal.wish), 299);
    assert_string_equal(proposal.wish + 294, "\xc3\xa9...");
    proposal_free(&proposal);
    buffer_free(&reply);
}

TEST(survives_a_trip_through_json)
{
    Proposal proposal = proposal_make("both", "why"), back;
    proposal_add_change(&proposal, "PATTERN", "\"L\"");
    proposal_add_edit(&proposal, SOURCE_MODEL_PATH, "a = 1;\n", "a = \"2\";\n");
    proposal_set_wish(&proposal, "a convolution");
    char *first = proposal_to_text(&proposal);
    Error err;
    assert_ok(proposal_from_text(&back, first, &err));
    assert_string_equal(back.wish, "a convolution");
    assert_string_equal(back.edits[0].replace, "a = \"2\";\n");
    char *second = proposal_to_text(&back);
    assert_string_equal(first, second);
    free(first);
    free(second);
    proposal_free(&proposal);
    proposal_free(&back);
}

TEST(applies_edits_in_order_and_then_values)
{
    Proposal proposal = proposal_make("", "");
    proposal_add_edit(&proposal, SOURCE_MODEL_PATH, "a = 1", "a = TWO");
    proposal_add_edit(&proposal, "model.c", "= 1", "= 3");
    proposal_add_edit(&proposal, SOURCE_CONFIG_PATH, "#define DEPTH", "#define TWO 1\n#define DEPTH");
    proposal_add_change(&proposal, "TWO", "2");
    Source source;
    Error err;
    assert_ok(proposal_apply(&source, &base, &proposal, &err));
    assert_string_equal(source.model, "int a = TWO;\nint b = 3;\naaa\n");
    assert_contains(source.config, "#define TWO 2\n#define DEPTH 8");
    source_free(&source);
    proposal_free(&proposal);
}

TEST(edits_a_file_saved_on_windows)
{
    Proposal proposal = proposal_make("", "");
    proposal_add_edit(&proposal, SOURCE_MODEL_PATH, "a;\nb;", "a;\nc;\nb;");
    Source source;
    Error err;
    assert_ok(proposal_apply(&source, &(Source){.config = base.config, .model = "a;\r\nb;\r\n"}, &proposal, &err));
    assert_string_equal(source.model, "a;\r\nc;\r\nb;\r\n");
    source_free(&source);
    proposal_free(&proposal);
}

TEST(applies_an_edit_that_differs_only_in_indentation)
{
    const char *model = "{\n    a;\n    if (b)\n        c;\n    d;\n    d;\n}\n";
    const char *cases[][3] = {
        {"  a;\n  if (b)", "  x;\n  if (y)", "{\n    x;\n    if (y)\n        c;\n    d;\n    d;\n}\n"},
        {"\tif (b) \n\t\tc;\n", "", "{\n    a;\n    d;\n    d;\n}\n"},
        {"if (b)\n    c;\n", "if (b)\n    e;\n", "{\n    a;\n    if (b)\n        e;\n    d;\n    d;\n}\n"},
        {"a;\n    if (b)\n    c;", "a;\n    e;", "{\n    a;\n    e;\n    d;\n    d;\n}\n"},
        {"\td;", "e;", NULL},
        {"a;\nif  (b)", "e;", NULL},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Proposal proposal = proposal_make("", "");
        proposal_add_edit(&proposal, SOURCE_MODEL_PATH, cases[i][0], cases[i][1]);
        Source source = {0};
        Error err;
        int status = proposal_apply(&source, &(Source){base.config, (char *)model}, &proposal, &err);
        assert_int_equal(status, cases[i][2] ? 0 : -1);
        if (cases[i][2])
            assert_string_equal(source.model, cases[i][2]);
        source_free(&source);
        proposal_free(&proposal);
    }
}

TEST(refuses_an_edit_that_is_not_exact)
{
    const char *cases[][4] = {
        {SOURCE_MODEL_PATH, "= 1", "x", "more than once: '= 1'"},
        {SOURCE_MODEL_PATH, "aa", "x", "more than once"},
        {SOURCE_MODEL_PATH, "c = 1", "x", "edits[0], train/model.c: `find` does not occur: 'c = 1'"},
        {SOURCE_MODEL_PATH, "", "x", "`find` is empty"},
        {SOURCE_MODEL_PATH, "a = 1", "a = 1", "changes nothing"},
        {"train/../program.md", "a = 1", "x", "only train/model.c and train/config.h may be edited"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Proposal proposal = proposal_make("", "");
        proposal_add_edit(&proposal, cases[i][0], cases[i][1], cases[i][2]);
        Source source;
        Error err;
        assert_fails(proposal_apply(&source, &base, &proposal, &err), cases[i][3]);
        proposal_free(&proposal);
    }
}

// Both services refuse a schema with an open object, and OpenAI one with an optional member.
static void assert_strict(const cJSON *schema)
{
    const cJSON *properties = json_get(schema, "properties"), *property = NULL;
    if (json_get(schema, "items"))
        assert_strict(json_get(schema, "items"));
    if (!properties)
        return;
    assert_false(json_bool(schema, "additionalProperties", true));
    assert_int_equal(cJSON_GetArraySize(json_get(schema, "required")), cJSON_GetArraySize(properties));
    cJSON_ArrayForEach(property, properties)
    {
        assert_strict(property);
    }
}

TEST(the_schema_is_strict)
{
    cJSON *schema = NULL;
    Error err;
    assert_ok(json_parse(&schema, proposal_schema, strlen(proposal_schema), &err));
    assert_int_equal(cJSON_GetArraySize(json_get(schema, "properties")), 5);
    assert_strict(schema);
    cJSON_Delete(schema);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(finds_the_object_however_it_is_wrapped),
        cmocka_unit_test(says_what_is_wrong_with_a_reply),
        cmocka_unit_test(text_becomes_one_bounded_printable_line),
        cmocka_unit_test(survives_a_trip_through_json),
        cmocka_unit_test(applies_edits_in_order_and_then_values),
        cmocka_unit_test(edits_a_file_saved_on_windows),
        cmocka_unit_test(applies_an_edit_that_differs_only_in_indentation),
        cmocka_unit_test(refuses_an_edit_that_is_not_exact),
        cmocka_unit_test(the_schema_is_strict),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
