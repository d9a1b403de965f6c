#include "records/results_table.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void put_text(Buffer *out, const char *text)
{
    text += strspn(text, " \t\r\n");
    if (*text && strchr("=+-@\"", *text))
        buffer_putc(out, '\'');
    text_append_printable(out, text, false);
    buffer_putc(out, '\t');
}

// A row must never change once written, so it counts only the trainings that came before its verdict.
static void put_row(Buffer *out, const Journal *journal, const Experiment *experiment)
{
    const TrainingRecord *result = experiment_result(experiment);
    double seconds = 0;
    for (int i = 0; i < experiment->trainings_judged; i++)
        seconds += experiment->trainings[i].total_seconds;

    buffer_printf(out, "exp%d\t", experiment->number);
    put_text(out, experiment->description);
    buffer_printf(out, "%.6f\t%.1f\t%.0f\t%.1f\t%" PRId64 "\t%s\t", result->val_bpb, result->peak_vram_mb / 1024,
                  result->tokens_per_second, result->mfu_percent, result->num_steps,
                  experiment_status_name(experiment->status));
    put_text(out, experiment->notes);
    put_text(out, result->chip);
    put_text(out, experiment->tag < 0 ? "" : journal->tags[experiment->tag].name);
    buffer_printf(out, "%.12s\t%.12s\t%" PRId64 "\t", experiment->commit.hex, experiment->plan_hash.hex, result->seed);
    put_text(out, experiment->proposer);
    buffer_printf(out, "%d\t%.1f\n", experiment->trainings_judged, seconds);
}

// Rows are only ever added, so a file of ours is the start of the new table. A half-written line after our header is
// no reason to disown it.
static bool is_ours(const Mapping *file, const Buffer *table)
{
    const unsigned char *newline = file->size ? memrchr(file->data, '\n', file->size) : NULL;
    size_t size = newline ? (size_t)(newline + 1 - file->data) : file->size;
    return size == 0 || (size <= table->size && memcmp(file->data, table->data, size) == 0);
}

static void put_rows(Buffer *out, const Journal *journal, int first)
{
    for (int i = first; i < journal->row_count; i++)
        put_row(out, journal, &journal->experiments[journal->rows[i]]);
}

static char *table_path(const Journal *journal, bool aside)
{
    return xformat("%s/%s", journal->dir, aside ? RESULTS_ASIDE_FILE : RESULTS_FILE);
}

// False if anyone else has touched the file since, or if the write fails.
static bool append_rows(ResultsTable *table, const Journal *journal)
{
    char *path = table_path(journal, false);
    int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    free(path);
    if (fd < 0)
        return false;
    Buffer rows = {0};
    put_rows(&rows, journal, table->rows);
    struct stat now;
    const struct stat *was = &table->file;
    bool appended = fstat(fd, &now) == 0 && now.st_ino == was->st_ino && now.st_size == was->st_size &&
                    now.st_mtim.tv_sec == was->st_mtim.tv_sec && now.st_mtim.tv_nsec == was->st_mtim.tv_nsec &&
                    fd_write_all(fd, rows.data, rows.size) == 0 && fdatasync(fd) == 0 && fstat(fd, &table->file) == 0;
    buffer_free(&rows);
    close(fd);
    return appended;
}

static bool may_replace(const char *path, const Buffer *table)
{
    Mapping old = {0};
    Error unreadable;
    bool ours = !path_exists(path) || (file_map(&old, path, &unreadable) == 0 && is_ours(&old, table));
    file_unmap(&old);
    return ours;
}

static int write_whole(ResultsTable *table, const Journal *journal, Error *err)
{
    Buffer text = {0};
    buffer_puts(&text, "exp\tdescription\tval_bpb\tpeak_mem_gb\ttok_sec\tmfu\tsteps\tstatus\tnotes\tgpu_name\t"
                       "tag\tcommit\tplan\tseed\tproposer\ttrainings\tseconds\n");
    put_rows(&text, journal, 0);

    char *path = table_path(journal, false);
    table->aside = !may_replace(path, &text);
    free(path);
    path = table_path(journal, table->aside);
    char *older = xformat("%s.", path);
    int status = table->aside && !may_replace(path, &text) ? path_move_aside(path, older, "", err) : 0;
    free(older);
    if (status == 0)
        status = file_replace(path, text.data, text.size, 0644, err);
    char *aside = table_path(journal, true);
    if (status == 0 && !table->aside && may_replace(aside, &text)) // the journal has caught up with results.tsv
        unlink(aside);
    free(aside);
    if (status < 0 || stat(path, &table->file) < 0)
        table->file = (struct stat){0};
    free(path);
    buffer_free(&text);
    return status;
}

int results_table_write(ResultsTable *table, const Journal *journal, Error *err)
{
    int status =
        table->file.st_size > 0 && !table->aside && append_rows(table, journal) ? 0 : write_whole(table, journal, err);
    table->rows = journal->row_count;
    return status;
}
