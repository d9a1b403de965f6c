#include "cli/llm_options.h"

#include "base/progress.h"

const Option llm_options[] = {
    {"llm", OPTION_TEXT, "anthropic|openai|none", "the kind of service (default: the one that is configured)", 0, 0},
    {"model", OPTION_TEXT, "ID", "the model to ask", 0, 0},
    {"base-url", OPTION_TEXT, "URL", "the service's address, such as http://localhost:11434/v1", 0, 0},
    {"effort", OPTION_TEXT, "LEVEL", "depth of reasoning, such as low or high (default: the model's own)", 0, 0},
    {"reply-tokens", OPTION_INT, "N", "the longest reply, thinking included", 16, 1e6},
    {"llm-timeout", OPTION_NUMBER, "SECONDS", "the longest wait for one reply (default: 3600)", 0.1, 86400},
    {"llm-idle", OPTION_NUMBER, "SECONDS", "the longest silence within it (default: 300 at Anthropic, else 600)", 1,
     86400},
    {"input-price", OPTION_NUMBER, "DOLLARS", "the price of a million input tokens; 0 for a server of your own", 0,
     1e6},
    {"output-price", OPTION_NUMBER, "DOLLARS", "the price of a million output tokens", 0, 1e6},
    {0},
};

static void say(void *context, const char *line)
{
    (void)context;
    progress_note("%s", line);
}

LlmOptions llm_options_read(const Args *args)
{
    return (LlmOptions){
        .service = args_text(args, "llm", NULL),
        .model = args_text(args, "model", NULL),
        .base_url = args_text(args, "base-url", NULL),
        .effort = args_text(args, "effort", NULL),
        .max_tokens = (int)args_int(args, "reply-tokens", 0),
        .timeout_seconds = args_number(args, "llm-timeout", 0),
        .idle_seconds = args_number(args, "llm-idle", 0),
        .has_input_price = args_has(args, "input-price"),
        .has_output_price = args_has(args, "output-price"),
        .input_price = args_number(args, "input-price", 0),
        .output_price = args_number(args, "output-price", 0),
        .max_dollars = args_number(args, "max-dollars", 0),
        .say = say,
    };
}
