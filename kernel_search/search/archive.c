#include "kernel_search/search/archive.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/progress.h"
#include "base/sha256.h"
#include "base/store/json_log.h"
#include "base/text.h"
#include "kernel_search/task/task_folder.h"
#include "kernel_search/task/toolchain.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { ID_LENGTH = 12, CONDITIONS_SIZE = ID_LENGTH + TASK_CONTENT_SIZE, MAX_LOG_BYTES = 4000, MAX_NOTES = 10 };

extern const char kernel_judge_hash[];

typedef struct {
    Archive *archive;
    int lines, damaged, foreign; // a foreign line is JSON of some other kind
    double latest_version;
} ArchiveReading;

static int take_line(void *context, const char *line, size_t size, Error *err)
{
    (void)err;
    ArchiveReading *reading = context;
    Archive *archive = reading->archive;
    int number = ++reading->lines;
    cJSON *record = NULL;
    if (size == strspn(line, " \t\r\n"))
        return 0;
    json_parse(&record, line, size, &(Error){0});
    double version = json_number(record, "v", 0);
    if (version == ARCHIVE_VERSION && json_string(record, "id", NULL) && json_string(record, "task", NULL) &&
        json_string(record, "source", NULL)) {
        cJSON_AddItemToArray(archive->attempts, record);
        return 0;
    }
    reading->latest_version = fmax(reading->latest_version, version);
    ++*(record && !json_get(record, "verdict") && !json_get(record, "source") ? &reading->foreign : &reading->damaged);
    cJSON_Delete(record);
    if (reading->damaged + reading->foreign <= MAX_NOTES)
        progress_note("%s, line %d, is no attempt of version %d; passing over it", archive->path, number,
                      ARCHIVE_VERSION);
    return 0;
}

// Attempts must never be appended to some other file of the user's.
static int check_kind(const Archive *archive, const ArchiveReading *reading, Error *err)
{
    if (archive->attempts->child)
        return 0;
    if (reading->latest_version > ARCHIVE_VERSION)
        return fail(err, "%s has records of version %g, and this program reads version %d; update it", archive->path,
                    reading->latest_version, ARCHIVE_VERSION);
    if (reading->foreign || (reading->damaged && !text_ends_with(archive->path, ".jsonl")))
        return fail(err, "%s is no archive of kernels, and is left as it is; name another in --archive", archive->path);
    return 0;
}

int archive_open(Archive *out, const char *path, Error *err)
{
    *out = (Archive){path, cJSON_CreateArray(), cJSON_CreateArray()};
    ArchiveReading reading = {.archive = out};
    return json_log_read(path, 0, take_line, &reading, err) < 0 ? -1 : check_kind(out, &reading, err);
}

void archive_close(Archive *archive)
{
    cJSON_Delete(archive->attempts);
    cJSON_Delete(archive->stale);
    archive->attempts = archive->stale = NULL;
}

// Everything but the kernel and its task that a verdict or a time depends on.
static Digest conditions_on(const Hardware *card)
{
    Buffer text = {0};
    buffer_printf(&text, "%s\n%s %d %d %d\n", kernel_judge_hash, card->chip, card->capability, card->processors,
                  card->driver_version);
    toolchain_append_nvcc(&text);
    library_append_identity(&text);
    Digest digest = sha256_of(text.data, text.size);
    digest.hex[ID_LENGTH] = '\0';
    buffer_free(&text);
    return digest;
}

void archive_set_aside_stale(Archive *archive, const Hardware *card)
{
    if (!archive->attempts->child)
        return;
    Digest now = conditions_on(card);
    for (cJSON *attempt = archive->attempts->child, *next; attempt; attempt = next) {
        const char *task = json_string(attempt, "task", "");
        char content[TASK_CONTENT_SIZE] = "", conditions[CONDITIONS_SIZE];
        if (task[0] == '/')
            task_folder_hash(content, task);
        snprintf(conditions, sizeof conditions, "%s%s", now.hex, content);
        next = attempt->next;
        if (!json_is(attempt, "conditions", conditions))
            cJSON_AddItemToArray(archive->stale, cJSON_DetachItemViaPointer(archive->attempts, attempt));
    }
}

static void add_measured(cJSON *record, const char *key, double value, bool measured)
{
    cJSON_AddItemToObject(record, key, measured ? cJSON_CreateNumber(value) : cJSON_CreateNull());
}

// Null if it is empty. A tool's words may be cut in the middle of a character.
static void add_message(cJSON *record, const char *key, const char *text)
{
    char *start = xformat("%.*s", MAX_LOG_BYTES, text);
    Buffer valid = {0};
    text_append_printable(&valid, start, true);
    cJSON_AddItemToObject(record, key, valid.size ? cJSON_CreateString(valid.data) : cJSON_CreateNull());
    buffer_free(&valid);
    free(start);
}

cJSON *attempt_record(const Benchmark *benchmark, const Implementation *who, const char *origin, const Testbed *testbed)
{
    char *unique = xformat("%.9f %d %s", clock_now(), (int)getpid(), who->source);
    Digest id = sha256_of(unique, strlen(unique));
    id.hex[ID_LENGTH] = '\0';
    free(unique);
    const Implementation *incumbent = benchmark->has_incumbent ? benchmark->implementations : NULL;
    double speedup = benchmark_speedup(benchmark, who), limit = task_limit_seconds(&benchmark->task, &testbed->card);
    cJSON *record = cJSON_CreateObject();
    cJSON_AddNumberToObject(record, "v", ARCHIVE_VERSION);
    cJSON_AddStringToObject(record, "id", id.hex);
    cJSON_AddStringToObject(record, "time", clock_timestamp(clock_wall()).text);
    cJSON_AddStringToObject(record, "task", benchmark->task.name);
    cJSON_AddStringToObject(record, "card", testbed->card.chip);
    cJSON_AddNumberToObject(record, "capability", testbed->card.capability);
    char conditions[CONDITIONS_SIZE];
    snprintf(conditions, sizeof conditions, "%s%s", conditions_on(&testbed->card).hex, benchmark->task.content);
    cJSON_AddStringToObject(record, "conditions", conditions);
    cJSON_AddStringToObject(record, "origin", origin);
    cJSON_AddNullToObject(record, "parent");
    cJSON_AddBoolToObject(record, "correct", who->verdict == KERNEL_CORRECT);
    cJSON_AddStringToObject(record, "verdict", kernel_verdict_name(who->verdict));
    add_message(record, "error", who->reason.message);
    add_measured(record, "max_difference", who->max_difference, who->compared);
    add_measured(record, "rms_error", who->error, who->compared);
    add_measured(record, "ms", 1e3 * who->seconds, who->seconds > 0);
    add_measured(record, "limit_ms", 1e3 * limit, limit > 0);
    add_message(record, "incumbent", !incumbent ? "" : incumbent->library ? library_name(incumbent->library) : "file");
    add_measured(record, "incumbent_ms", 1e3 * speedup * who->seconds, speedup > 0);
    add_measured(record, "incumbent_rms_error", incumbent ? incumbent->error : 0, incumbent && incumbent->compared);
    add_measured(record, "speedup", speedup, speedup > 0);
    add_message(record, "compiler", who->cubin_path ? buffer_text(&who->compiler_log) : "");
    add_message(record, "sanitizer", buffer_text(&who->sanitizer_log));
    add_message(record, "profile", buffer_text(&who->profile));
    Buffer statement = {0};
    task_describe(&statement, &benchmark->task);
    cJSON_AddStringToObject(record, "statement", statement.data);
    buffer_free(&statement);
    cJSON_AddStringToObject(record, "source", who->source);
    return record;
}

int archive_append(Archive *archive, cJSON *record, Error *err)
{
    cJSON_AddItemToArray(archive->attempts, record);
    int fd = json_log_lock(archive->path, 0, 0, err);
    if (fd < 0)
        return -1;
    Buffer line = {0};
    json_append(&line, record);
    buffer_putc(&line, '\n');
    int status = json_log_append(fd, &line) < 0 ? fail_errno(err, "cannot write %s", archive->path) : 0;
    buffer_free(&line);
    close(fd);
    return status;
}

const cJSON *archive_find(const Archive *archive, const char *id)
{
    for (const cJSON *attempt = archive->attempts->child; attempt; attempt = attempt->next)
        if (json_is(attempt, "id", id))
            return attempt;
    return NULL;
}

bool attempt_is_replaced(const cJSON *attempt)
{
    for (const cJSON *later = attempt->next; later; later = later->next)
        if (json_is(later, "replaces", json_string(attempt, "id", "")))
            return true;
    return false;
}

size_t archive_best(const cJSON **out, size_t most, const Archive *archive, const char *task, const char *card)
{
    size_t count = 0;
    for (const cJSON *attempt = archive->attempts->child; attempt; attempt = attempt->next) {
        double ms = json_number(attempt, "ms", 0);
        if (ms <= 0 || !json_bool(attempt, "correct", false) || !json_is(attempt, "task", task) ||
            !json_is(attempt, "card", card))
            continue;
        size_t at = count < most ? count++ : most;
        for (; at > 0 && json_number(out[at - 1], "ms", 0) > ms; at--)
            if (at < most)
                out[at] = out[at - 1];
        if (at < most)
            out[at] = attempt;
    }
    return count;
}

void attempt_append_feedback(Buffer *out, const cJSON *attempt)
{
    static const char *const tools[] = {"compiler", "sanitizer", "profile"};
    double ms = json_number(attempt, "ms", 0), speedup = json_number(attempt, "speedup", 0);
    double limit = json_number(attempt, "limit_ms", 0);
    buffer_printf(out, "%s: %s", json_string(attempt, "verdict", ""), json_string(attempt, "error", ""));
    if (ms > 0)
        buffer_printf(out, "%.4g ms, relative RMS error %.2g", ms, json_number(attempt, "rms_error", 0));
    if (ms > 0 && limit > 0)
        buffer_printf(out, ", %.0f%% of the card's limit", 100 * limit / ms);
    if (speedup > 0)
        buffer_printf(out, ", %.3fx the incumbent (%s, %.4g ms)", speedup, json_string(attempt, "incumbent", ""),
                      json_number(attempt, "incumbent_ms", 0));
    buffer_putc(out, '\n');
    for (size_t i = 0; i < COUNT_OF(tools); i++)
        if (json_string(attempt, tools[i], NULL))
            buffer_printf(out, "%s:\n%s\n", tools[i], json_string(attempt, tools[i], ""));
}
