#include "kernel_search/search/export.h"

#include "base/json.h"
#include "base/memory.h"
#include "kernel_search/search/prompt.h"

// Null if the attempt lacks it.
static void copy_member(cJSON *to, const char *name, const cJSON *attempt, const char *key)
{
    const cJSON *value = key ? json_get(attempt, key) : NULL;
    cJSON_AddItemToObject(to, name, value ? cJSON_Duplicate(value, true) : cJSON_CreateNull());
}

static cJSON *sakana_row(const cJSON *attempt)
{
    // The columns of Sakana AI's AI CUDA Engineer archive. Nothing here is measured against PyTorch.
    static const char *const columns[][2] = {
        {"Op_Name", "task"},
        {"Level_ID", NULL},
        {"Task_ID", NULL},
        {"Kernel_Name", "id"},
        {"CUDA_Runtime", "ms"},
        {"PyTorch_Native_Runtime", NULL},
        {"PyTorch_Compile_Runtime", NULL},
        {"CUDA_Speedup_Native", NULL},
        {"CUDA_Speedup_Compile", NULL},
        {"CUDA_Code", "source"},
        {"PyTorch_Code_Module", NULL},
        {"PyTorch_Code_Functional", NULL},
        {"Correct", "correct"},
        {"Max_Diff", "max_difference"},
        {"Error", "error"},
        {"NCU_Profile", "profile"},
        {"Torch_Profile", NULL},
        {"Clang_Tidy", NULL},
    };
    cJSON *row = cJSON_CreateObject();
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        copy_member(row, columns[i][0], attempt, columns[i][1]);
    return row;
}

// Empties `content`. A message of weight 0 is context, and takes no loss.
static void add_message(cJSON *messages, const char *role, Buffer *content, int weight)
{
    cJSON *message = json_add_item(messages);
    cJSON_AddStringToObject(message, "role", role);
    cJSON_AddStringToObject(message, "content", buffer_text(content));
    cJSON_AddNumberToObject(message, "weight", weight);
    buffer_free(content);
}

static cJSON *add_opening(cJSON *row, const char *key, const cJSON *attempt)
{
    cJSON *messages = cJSON_AddArrayToObject(row, key);
    Buffer text = {0};
    kernel_prompt_system(&text, json_number(attempt, "capability", 0) == 90);
    add_message(messages, "system", &text, 0);
    buffer_printf(&text, "The card: %s\n\n%s", json_string(attempt, "card", ""), json_string(attempt, "statement", ""));
    add_message(messages, "user", &text, 0);
    return messages;
}

// A reply's prose speaks of kernels that its prompt showed, so only a repair, whose row shows the same, keeps it.
static cJSON *chat_row(const cJSON *attempt, const cJSON *failure)
{
    static const char *const facts[] = {"task", "card", "origin", "model", "ms", "speedup"};
    const char *form = failure ? "repair" : "write", *reply = json_string(attempt, "reply", NULL);
    cJSON *row = cJSON_CreateObject();
    Buffer text = {0};
    buffer_printf(&text, "%s-%s", json_string(attempt, "id", ""), form);
    cJSON_AddStringToObject(row, "id", text.data);
    buffer_free(&text);
    cJSON *messages = add_opening(row, "messages", attempt);
    if (failure) {
        kernel_prompt_append_source(&text, json_string(failure, "source", ""));
        add_message(messages, "assistant", &text, 0);
        attempt_append_feedback(&text, failure);
        add_message(messages, "user", &text, 0);
    }
    if (failure && reply)
        buffer_puts(&text, reply);
    else
        kernel_prompt_append_source(&text, json_string(attempt, "source", ""));
    add_message(messages, "assistant", &text, 1);
    cJSON *metadata = cJSON_AddObjectToObject(row, "metadata");
    cJSON_AddStringToObject(metadata, "form", form);
    for (size_t i = 0; i < COUNT_OF(facts); i++)
        copy_member(metadata, facts[i], attempt, facts[i]);
    return row;
}

// Times compare only under the same conditions.
static bool in_group(const cJSON *attempt, const cJSON *first)
{
    static const char *const keys[] = {"task", "card", "conditions"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (!json_is(attempt, keys[i], json_string(first, keys[i], "")))
            return false;
    return !attempt_is_replaced(attempt);
}

// NULL unless `first` is the first of its group.
static cJSON *group_row(const Archive *archive, const cJSON *first)
{
    static const char *const facts[] = {"id", "verdict", "ms", "speedup"};
    for (const cJSON *earlier = archive->attempts->child; earlier != first; earlier = earlier->next)
        if (in_group(earlier, first))
            return NULL;
    double best_ms = INFINITY;
    for (const cJSON *attempt = first; attempt; attempt = attempt->next)
        if (json_number(attempt, "ms", 0) > 0 && in_group(attempt, first))
            best_ms = fmin(best_ms, json_number(attempt, "ms", 0));
    cJSON *row = cJSON_CreateObject();
    copy_member(row, "task", first, "task");
    copy_member(row, "card", first, "card");
    add_opening(row, "prompt", first);
    cJSON *completions = cJSON_AddArrayToObject(row, "completions");
    for (const cJSON *attempt = first; attempt; attempt = attempt->next) {
        if (!in_group(attempt, first))
            continue;
        cJSON *completion = json_add_item(completions);
        Buffer text = {0};
        double ms = json_number(attempt, "ms", 0);
        for (size_t i = 0; i < COUNT_OF(facts); i++)
            copy_member(completion, facts[i], attempt, facts[i]);
        kernel_prompt_append_source(&text, json_string(attempt, "source", ""));
        cJSON_AddStringToObject(completion, "content", text.data);
        cJSON_AddNumberToObject(completion, "score", ms > 0 ? best_ms / ms : 0);
        buffer_free(&text);
    }
    return row;
}

static int print_row(cJSON *row)
{
    if (!row)
        return 0;
    json_print(row);
    cJSON_Delete(row);
    return 1;
}

int archive_export(const Archive *archive, const char *format)
{
    int rows = 0;
    for (const cJSON *attempt = archive->attempts->child; attempt; attempt = attempt->next) {
        if (attempt_is_replaced(attempt))
            continue;
        if (strcmp(format, "sakana") == 0) {
            rows += print_row(sakana_row(attempt));
        } else if (strcmp(format, "groups") == 0) {
            rows += print_row(group_row(archive, attempt));
        } else if (json_bool(attempt, "correct", false)) {
            const cJSON *parent = archive_find(archive, json_string(attempt, "parent", ""));
            rows += print_row(chat_row(attempt, NULL));
            if (parent && !json_bool(parent, "correct", false))
                rows += print_row(chat_row(attempt, parent));
        }
    }
    return rows;
}
