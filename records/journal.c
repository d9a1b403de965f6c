#include "records/journal.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/store/json_log.h"
#include "records/layout.h"
#include "records/records.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

// Each record is framed so that damage to one is noticed and reaches no other.
// Within a JSON string quotes are escaped, so neither of these can come from anyone's text.
static const char RECORD_START[] = "{\"v\":", CHECKSUM_KEY[] = ",\"crc\":\"";

typedef struct {
    char text[sizeof CHECKSUM_KEY + 10]; // the key, 8 digits, a quote and the closing brace
} LineEnd;

static LineEnd end_for(const char *text, size_t size)
{
    LineEnd end;
    snprintf(end.text, sizeof end.text, "%s%08x\"}", CHECKSUM_KEY, (unsigned)crc32_z(0, (const Bytef *)text, size));
    return end;
}

// Appends the record, with its checksum as the last key, and a newline.
static void append_line(Buffer *out, const cJSON *record)
{
    size_t start = out->size;
    json_append(out, record);
    buffer_resize(out, out->size - 1);
    buffer_printf(out, "%s\n", end_for(out->data + start, out->size - start).text);
}

// A record need not have a checksum.
static bool checksum_fails(const char *text, size_t size)
{
    size_t length = sizeof(LineEnd) - 1;
    if (size < length || memcmp(text + size - length, CHECKSUM_KEY, strlen(CHECKSUM_KEY)) != 0)
        return false;
    return memcmp(text + size - length, end_for(text, size - length).text, length) != 0;
}

// The start of a line, up to the next record on it. A sound line is one piece; one whose newline was lost has two.
typedef struct {
    cJSON *record; // NULL if it has none that is whole; the caller releases it
    size_t size;
    bool damaged; // it has bytes that are neither that record nor white space
} LinePiece;

static LinePiece take_piece(const char *text, size_t size)
{
    const char *next = size > 1 ? memmem(text + 1, size - 1, RECORD_START, strlen(RECORD_START)) : NULL, *end = text;
    LinePiece piece = {.size = next ? (size_t)(next - text) : size};
    piece.record = cJSON_ParseWithLengthOpts(text, piece.size, &end, false);
    if (!cJSON_IsObject(piece.record) || checksum_fails(text, (size_t)(end - text))) {
        cJSON_Delete(piece.record);
        piece.record = NULL;
        end = text;
    }
    for (; end < text + piece.size && !piece.damaged; end++)
        piece.damaged = !*end || !strchr(" \t\r\n", *end);
    return piece;
}

static int fold_piece(Journal *journal, const LinePiece *piece, Error *err)
{
    double version = json_number(piece->record, "v", 0);
    if (version > JOURNAL_VERSION)
        return fail(err, "%s/%s has records of version %g, and this program reads version %d; update it", journal->dir,
                    JOURNAL_FILE, version, JOURNAL_VERSION);
    bool refused = piece->record && (version != JOURNAL_VERSION || !record_fold(journal, piece->record));
    journal->skipped_lines += refused || piece->damaged;
    journal->read_bytes += (off_t)piece->size;
    return 0;
}

// A last record without its newline may still be being written, so it is taken only if it is whole.
static int fold_line(void *context, const char *text, size_t size, Error *err)
{
    Journal *journal = context;
    int status = 0;
    for (size_t at = 0; at < size && status == 0;) {
        LinePiece piece = take_piece(text + at, size - at);
        at += piece.size;
        journal->torn = at == size && text[size - 1] != '\n' && piece.damaged && !piece.record;
        if (!journal->torn)
            status = fold_piece(journal, &piece, err);
        cJSON_Delete(piece.record);
    }
    return status;
}

int journal_refresh(Journal *journal, Error *err)
{
    char *path = xformat("%s/%s", journal->dir, JOURNAL_FILE);
    journal->skipped_lines -= journal->torn;
    journal->torn = false;
    int status = json_log_read(path, journal->read_bytes, fold_line, journal, err);
    journal->skipped_lines += journal->torn;
    free(path);
    return status;
}

int journal_open(Journal *out, const char *dir, Error *err)
{
    *out = (Journal){.dir = xstrdup(dir), .fd = -1};
    return journal_refresh(out, err);
}

void journal_close(Journal *journal)
{
    if (!journal->dir)
        return;
    journal_unlock(journal);
    records_free(journal);
    free(journal->dir);
    *journal = (Journal){0};
}

// Under the lock nobody is writing, so an unfinished last line is what a crash left.
static int drop_torn_line(Journal *journal)
{
    fprintf(stderr, "warning: dropped a half-written last line of %s/%s\n", journal->dir, JOURNAL_FILE);
    journal->skipped_lines--;
    journal->torn = false;
    return ftruncate(journal->fd, journal->read_bytes);
}

int journal_lock(Journal *journal, Error *err)
{
    assert(journal->fd < 0);
    char *path = xformat("%s/%s", journal->dir, JOURNAL_FILE);
    if (journal->read_bytes || path_exists(path) || dataset_dir_make(journal->dir, err) == 0)
        journal->fd = json_log_lock(path, journal->read_bytes, LOCK_REQUIRED, err);
    int status = journal->fd < 0 ? -1 : journal_refresh(journal, err);
    if (status == 0 && journal->torn && drop_torn_line(journal) < 0)
        status = fail_errno(err, "cannot write %s", path);
    if (status < 0)
        journal_unlock(journal);
    free(path);
    return status;
}

// The wall clock may be stepped, so each of a run's records says how long its tag has run.
static void add_elapsed(Journal *journal, cJSON *record)
{
    int tag = journal_find_tag(journal, json_string(record, "tag", ""));
    if (strcmp(json_string(record, "kind", ""), "start") == 0)
        journal->clock_origin = clock_now() - (tag < 0 ? 0 : journal->tags[tag].seconds);
    if (journal->clock_origin != 0)
        cJSON_AddNumberToObject(record, "elapsed", round((clock_now() - journal->clock_origin) * 1e3) / 1e3);
}

static int write_line(Journal *journal, const Buffer *line, Error *err)
{
    for (int status; (status = json_log_append(journal->fd, line)) < 0;) {
        error_set_errno(err, "cannot write %s/%s", journal->dir, JOURNAL_FILE);
        if (status == JSON_LOG_TORN || !journal->retry || !journal->retry(journal->retry_context, err))
            return -1;
    }
    return 0;
}

int journal_append(Journal *journal, cJSON *record, Error *err)
{
    assert(journal->fd >= 0);
    Buffer line = {0};
    add_elapsed(journal, record);
    append_line(&line, record);
    cJSON_Delete(record);
    // What is folded is what is read back, so a resumed run sees exactly what this one saw.
    int status = write_line(journal, &line, err) < 0 ? -1 : journal_refresh(journal, err);
    buffer_free(&line);
    return status;
}

void journal_unlock(Journal *journal)
{
    if (journal->fd >= 0)
        close(journal->fd);
    journal->fd = -1;
}

int journal_write(Journal *journal, cJSON *record, Error *err)
{
    if (journal_lock(journal, err) < 0) {
        cJSON_Delete(record);
        return -1;
    }
    int status = journal_append(journal, record, err);
    journal_unlock(journal);
    return status;
}

int journal_find_tag(const Journal *journal, const char *name)
{
    for (int i = 0; i < journal->tag_count; i++) {
        if (strcmp(journal->tags[i].name, name) == 0)
            return i;
    }
    return -1;
}

const TrainingRecord *experiment_result(const Experiment *experiment)
{
    return experiment->status == STATUS_OPEN ? NULL : &experiment->trainings[experiment->shown];
}

double experiment_score(const Experiment *experiment)
{
    const TrainingRecord *result = experiment_result(experiment);
    return result ? result->val_bpb : 0;
}

TrainingRecord training_from_summary(const TrainSummary *summary)
{
    static const Outcome outcomes[] = {
        [TRAIN_OK] = OUTCOME_OK,           [TRAIN_STOPPED] = OUTCOME_FAILED, [TRAIN_DIVERGED] = OUTCOME_DIVERGED,
        [TRAIN_OVERRAN] = OUTCOME_OVERRAN, [TRAIN_FAILED] = OUTCOME_FAILED,
    };
    bool scored = summary->status == TRAIN_OK;
    return (TrainingRecord){
        .outcome = outcomes[summary->status],
        .cause = summary->error,
        .seed = summary->protocol.seed,
        .val_bpb = scored ? summary->val_bpb : 0,
        .val_bpb_exact = scored ? summary->val_bpb_exact : 0,
        .training_seconds = summary->training_seconds,
        .total_seconds = summary->total_seconds,
        .peak_vram_mb = summary->peak_vram_mb,
        .mfu_percent = fmax(summary->mfu_percent, 0), // 0 for none, as all of these
        .tokens_per_second = summary->tokens_per_second,
        .num_steps = summary->num_steps,
        .sm_clock_mhz = summary->sm_clock_mhz,
        .throttle = summary->throttle,
        .chip = summary->chip,
        .build = summary->build,
        .promoted_kernels = summary->promoted_kernels,
        .promotions = summary->promotions,
    };
}
