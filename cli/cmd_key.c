#include "base/charset.h"
#include "base/file.h"
#include "cli/llm_options.h"
#include "llm/key.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

static struct termios echoing_terminal;

static void restore_and_end(int number)
{
    tcsetattr(STDIN_FILENO, TCSANOW, &echoing_terminal);
    signal(number, SIG_DFL);
    raise(number);
}

static void read_hidden_line(Buffer *out)
{
    struct termios silent = echoing_terminal;
    silent.c_lflag &= ~(tcflag_t)ECHO;
    signal(SIGINT, restore_and_end);
    signal(SIGTERM, restore_and_end);
    tcsetattr(STDIN_FILENO, TCSANOW, &silent);
    fputs("Paste the key (it is not shown): ", stderr);
    for (int byte = getchar(); byte != EOF && byte != '\n'; byte = getchar())
        buffer_putc(out, (char)byte);
    tcsetattr(STDIN_FILENO, TCSAFLUSH, &echoing_terminal);
    fputc('\n', stderr);
}

static int read_key(Buffer *out, Error *err)
{
    if (tcgetattr(STDIN_FILENO, &echoing_terminal) == 0) {
        read_hidden_line(out);
        return 0;
    }
    char bytes[4 * KEY_MAX_BYTES];
    return charset_read(out, bytes, fread(bytes, 1, sizeof bytes, stdin), err);
}

// Without --llm.
static const char *service_of(const char *key)
{
    const char *issuer = key_issuer(key);
    bool openai = issuer ? strcmp(issuer, ANTHROPIC_HOST) != 0 : strstr(key, "OPENAI_API_KEY=") != NULL;
    return openai ? "openai" : "anthropic";
}

// `slot`, if given, is the one server that the key is for.
static int set_key(const char *service, const char *slot, Error *err)
{
    Buffer text = {0};
    int status = read_key(&text, err);
    if (!service)
        service = service_of(buffer_text(&text));
    if (status == 0)
        status = key_store(slot ? slot : service, buffer_text(&text), err);
    buffer_free(&text);
    if (status < 0)
        return fail_within(err, "nothing was stored");
    char *path = key_file_path();
    printf("Stored the %s key in %s\n", slot ? slot : service, path);
    free(path);
    if (!slot && env_text(key_variable(service)))
        printf("%s is set, and is used in its place.\n", key_variable(service));
    return 0;
}

static int clear_key(const char *service, Error *err)
{
    bool removed = false;
    if (key_clear(&removed, service, err) < 0)
        return -1;
    if (!removed)
        puts("No such key was stored.");
    else if (service)
        printf("Removed the stored %s key.\n", service);
    else
        puts("Removed the stored keys.");
    return 0;
}

static int check_key(const Args *args, Error *err)
{
    LlmOptions options = llm_options_read(args);
    Llm *llm = NULL;
    if (llm_open(&llm, &options, err) < 0)
        return -1;
    if (!llm)
        return fail(err, "no LLM is configured; run `autoresearch key set` for Anthropic, or give --model and, for "
                         "a server of your own, --base-url");
    LlmReply reply = {0};
    int status = llm_check(&reply, llm, err);
    if (status == 0)
        printf("%s accepts requests for %s.\n", llm_host(llm), llm_model(llm));
    llm_reply_free(&reply);
    llm_close(llm);
    return status;
}

static int run(const Args *args, Error *err)
{
    const char *action = args->operands[0], *service = args_text(args, "llm", NULL);
    // Neither message repeats the word, which may be a key.
    if (args->operand_count > 1)
        return fail_usage(err, "a key is not taken as an argument, where other users and the shell's history see it; "
                               "run `autoresearch key set` and paste it, or pipe it in");
    if (service && strcmp(service, "none") == 0)
        return fail_usage(err, "--llm none has no key; use anthropic or openai");
    if (strcmp(action, "check") == 0)
        return check_key(args, err);
    if (strcmp(action, "set") != 0 && strcmp(action, "clear") != 0)
        return fail_usage(err, "the action must be set, check or clear");

    const char *url = args_text(args, "base-url", NULL);
    HttpHost host;
    if (url && http_host(&host, url, err) < 0)
        return fail_within(err, "--base-url");
    char *slot = url ? key_slot(&host) : NULL;
    int status = strcmp(action, "set") == 0 ? set_key(service, slot, err) : clear_key(slot ? slot : service, err);
    free(slot);
    return status;
}

const Command cmd_key = {
    .name = "key",
    .summary = "store, check or remove the LLM's API key",
    .operands = "set|check|clear",
    .min_operands = 1,
    .max_operands = 8,
    .details =
        "set reads a key from standard input and stores it in ~/.config/autoresearch-c/keys.json, with mode 0600.\n"
        "check tries the key and the model as `run` would. clear removes the stored keys, or only that of --llm.\n"
        "With --base-url, set and clear mean the key of that one server, which no other is sent.\n"
        "ANTHROPIC_API_KEY and OPENAI_API_KEY win over stored keys.\n",
    .examples = "autoresearch key set                        # paste an Anthropic key\n"
                "autoresearch key set --llm openai < key.txt # a key for OpenAI or OpenRouter\n"
                "autoresearch key set --base-url https://api.deepseek.com/v1\n"
                "autoresearch key check --model claude-opus-5-5\n",
    .options = {llm_options},
    .run = run,
};
