#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "base/text.h"
#include "cli/command.h"
#include "data/dataset.h"
#include "prepare/prepare.h"
#include "prepare/store.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_EXPORT_ROWS = 10240, DEFAULT_EXPORT_SEQ = 2048 };

static const Option options[] = {
    {"from", OPTION_TEXT, "PATH",
     .help = "a file, folder or archive of text, JSON, CSV, TSV, Parquet or Arrow; may be repeated"},
    {"add", OPTION_TEXT, "PATH",
     .help = "as --from, but adds to NAME's training text, as a new version; may be repeated"},
    {"include", OPTION_TEXT, "PATTERN",
     .help = "of a folder, an archive or an hf: dataset, read only the files that match; may be repeated"},
    {"exclude", OPTION_TEXT, "PATTERN", .help = "leave out the files and folders that match; may be repeated"},
    {"format", OPTION_TEXT, "auto|text|jsonl|csv|parquet",
     .help = "how to read the files of --from (default: by their contents and names)"},
    {"column", OPTION_TEXT, "NAME",
     .help = "the documents' column, such as body or doc.text (default: text, a chat, or the only one of sentences)"},
    {"marker", OPTION_TEXT, "TEXT", .help = "end a document at this text, as at <|endoftext|>; may be repeated"},
    {"encoding", OPTION_TEXT, "NAME",
     .help = "the files' character set, such as GBK or WINDOWS-1252; iconv -l lists them (default: UTF-8)"},
    {"shards", OPTION_INT, "N", "training shards of about 86,000 documents (default: 20, or all of --from)", 1, 100000},
    {"vocab", OPTION_INT, "N", "size of the vocabulary (default: 8192)", MIN_VOCAB, MAX_VOCAB},
    {"split-long", OPTION_INT, "TOKENS", "cut longer documents into parts of this length; 2048 fills one row", 1, 1e9},
    {"threads", OPTION_INT, "N", "threads to use (default: one for each core)", 1, MAX_THREADS},
    {"rebuild", OPTION_FLAG, .help = "start again with a new tokenizer, and the hub's newest commit"},
    {"replace", OPTION_FLAG,
     .help = "replace a dataset of this name that has other text or options, or exported files"},
    {"forget", OPTION_TEXT, "HASH", .help = "delete the earlier version of NAME with this hash, which --list shows"},
    {"list", OPTION_FLAG, .help = "list the datasets, and say which are prepared"},
    {"dry-run", OPTION_FLAG, .help = "say what would be fetched and how much disk is needed, and stop"},
    {"export", OPTION_TEXT, "DIR", .help = "also write packed rows and the tokens' byte counts there, as NumPy files"},
    {"split", OPTION_TEXT, "train|val|heldout", .help = "the split to export (default: val)"},
    {"rows", OPTION_INT, "N", "rows to export (default: 10240)", 1, 1e9},
    {"seq", OPTION_INT, "T", "exported rows have T + 1 tokens (default: 2048)", 1, 1 << 20},
    {"json", OPTION_FLAG, .help = "print the result as one JSON object"},
    {0},
};

// Every value of a repeated option and then NULL, for the caller to free; NULL if it was not given.
static const char **all_values(const Args *args, const char *name)
{
    const char **values = args_has(args, name) ? xcalloc(args->given_count + 1, sizeof *values) : NULL;
    for (size_t i = 0; values && args_nth(args, name, i); i++)
        values[i] = args_nth(args, name, i);
    return values;
}

static bool is_utf8(const char *text)
{
    uint32_t code = 0;
    for (int length = 0; *text; text += length)
        if (!(length = utf8_decode(&code, text, strlen(text))))
            return false;
    return true;
}

static int check_files_usage(const Args *args, Error *err)
{
    static const char *const not_with_add[] = {"from", "vocab", "split-long", "shards", "rebuild"};
    static const char *const need_files[] = {"format", "marker"};
    bool adds = args_has(args, "add"), has_files = adds || args_has(args, "from");
    for (size_t i = 0; i < COUNT_OF(not_with_add) && adds; i++)
        if (args_has(args, not_with_add[i]))
            return fail(err, "--add keeps the dataset's tokenizer and options, so it does not go with --%s",
                        not_with_add[i]);
    for (size_t i = 0; i < COUNT_OF(need_files) && !has_files; i++)
        if (args_has(args, need_files[i]))
            return fail(err, "--%s goes with --from or --add", need_files[i]);
    for (size_t i = 0; args_nth(args, "marker", i); i++)
        if (!*args_nth(args, "marker", i) || strlen(args_nth(args, "marker", i)) > MAX_MARKER_BYTES ||
            !is_utf8(args_nth(args, "marker", i)))
            return fail(err, "--marker takes from 1 to %d bytes of UTF-8", MAX_MARKER_BYTES);
    if (has_files && args->operand_count == 0)
        return fail(err, "name the dataset: autoresearch prepare NAME --%s PATH", adds ? "add" : "from");
    return 0;
}

static int check_usage(const Args *args, const char *name, Error *err)
{
    static const char *const needs[][2] = {{"split", "export"}, {"rows", "export"}, {"seq", "export"}};
    for (size_t i = 0; i < COUNT_OF(needs); i++)
        if (args_has(args, needs[i][0]) && !args_has(args, needs[i][1]))
            return fail(err, "--%s goes with --%s", needs[i][0], needs[i][1]);
    if (check_files_usage(args, err) < 0)
        return -1;
    bool chooses = args_has(args, "include") || args_has(args, "exclude") || args_has(args, "column") ||
                   args_has(args, "encoding");
    if (chooses && !args_has(args, "from") && !args_has(args, "add") && strncmp(name, "hf:", 3) != 0)
        return fail(err, "--include, --exclude, --column and --encoding go with --from or hf:OWNER/NAME, not with %s",
                    name);
    return 0;
}

static int dry_run(const PrepareOptions *wanted, bool json, Error *err)
{
    Forecast forecast;
    int status = prepare_forecast(&forecast, wanted, err);
    if (status == 0)
        describe_forecast(wanted->name, &forecast, json);
    forecast_free(&forecast);
    return status;
}

static int prepare_and_export(const Args *args, const PrepareOptions *wanted, Error *err)
{
    double started = clock_now();
    ReadCounts counts;
    if (prepare(wanted, &counts, err) < 0)
        return -1;
    if (args_has(args, "export") &&
        export_rows(wanted->name, args_text(args, "export", ""), (Split)args_choice(args, "split", SPLIT_VAL),
                    args_int(args, "rows", DEFAULT_EXPORT_ROWS), (int)args_int(args, "seq", DEFAULT_EXPORT_SEQ),
                    wanted->replace, err) < 0)
        return -1;
    return describe_dataset(wanted->name, &counts, clock_now() - started, args_has(args, "json"), err);
}

static int run(const Args *args, Error *err)
{
    if (args_has(args, "list")) {
        describe_list(args_has(args, "json"));
        return 0;
    }
    const char *name = args->operand_count ? args->operands[0] : env_text("AUTORESEARCH_DATASET");
    name = name ? name : DEFAULT_DATASET;
    if (check_usage(args, name, err) < 0)
        return EXIT_USAGE;
    if (args_has(args, "forget"))
        return args_has(args, "dry-run") ? fail_usage(err, "--list shows what --forget would free")
                                         : store_forget(name, args_text(args, "forget", ""), err);
    signal(SIGXFSZ, SIG_IGN); // a limit on file size then fails a write, as a full disk does
    const char **from = all_values(args, args_has(args, "add") ? "add" : "from"),
               **markers = all_values(args, "marker"), **include = all_values(args, "include"),
               **exclude = all_values(args, "exclude");
    PrepareOptions wanted = {.name = name,
                             .from = from,
                             .adds = args_has(args, "add"),
                             .markers = markers,
                             .patterns = {include, exclude},
                             .format = (Format)args_choice(args, "format", 0),
                             .column = args_text(args, "column", NULL),
                             .encoding = args_text(args, "encoding", NULL),
                             .shards = (int)args_int(args, "shards", 0),
                             .vocab = (int)args_int(args, "vocab", 0),
                             .split_long = (int)args_int(args, "split-long", 0),
                             .threads = (int)args_int(args, "threads", 0),
                             .rebuild = args_has(args, "rebuild"),
                             .replace = args_has(args, "replace")};
    int status = args_has(args, "dry-run") ? dry_run(&wanted, args_has(args, "json"), err)
                                           : prepare_and_export(args, &wanted, err);
    free(from);
    free(markers);
    free(include);
    free(exclude);
    return status;
}

const Command cmd_prepare = {
    .name = "prepare",
    .summary = "download or read text, train its tokenizer and write token shards",
    .operands = "[NAME]",
    .max_operands = 1,
    .details =
        "NAME is a dataset that --list shows (default: AUTORESEARCH_DATASET, or climbmix), hf:OWNER/NAME for any "
        "other on Hugging Face, or with --from a name of your choice.\n"
        "After an interruption, the same command carries on. A larger --shards adds training data, and leaves "
        "the tokenizer and the validation rows as they are.\n",
    .examples = "autoresearch prepare   # climbmix, as the original sees it\n"
                "autoresearch prepare fineweb-edu --shards 20 --dry-run   # what it would fetch\n"
                "autoresearch prepare code --from src --include '*.py'   # your own files\n"
                "autoresearch prepare code --add more.zip   # more to train on, and the same scored text\n",
    .options = {options},
    .run = run,
};
