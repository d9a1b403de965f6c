#include "prepare/files_kind.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

typedef struct {
    const InputFile *input;
    Slice slice;
    Sink sink;
} Task;

typedef struct {
    Corpus *corpus;
    const ReadOptions *options;
    Progress *progress;
    size_t file_count;
    Task *tasks;
} Job;

static Format format_of(const InputFile *input, const ReadOptions *options)
{
    return options->format == FORMAT_AUTO ? format_of_name(input->path) : options->format;
}

// Text has no NUL and few other controls; a tenth of random bytes are controls.
static bool looks_binary(const Buffer *text)
{
    size_t size = text->size < 8192 ? text->size : 8192, controls = 0;
    for (size_t i = 0; i < size; i++) {
        unsigned char byte = (unsigned char)text->data[i];
        controls += byte < '\b' || (byte > '\r' && byte < ' ' && byte != '\033');
    }
    return memchr(text->data, 0, size) || (controls > 1 && controls * 40 > size) ||
           text_starts_with(text->data, "%PDF-");
}

// An array of objects, or an object on each line, as opposed to the one object of a settings file.
static bool looks_like_records(const char *text)
{
    const char *spaces = " \t\r\n";
    text += strspn(text, spaces);
    if (*text == '[')
        return text[1 + strspn(text + 1, spaces)] == '{';
    const char *second_line = text + strcspn(text, "\n");
    return *text == '{' && second_line[strspn(second_line, spaces)] == '{';
}

// Parquet is read from its end, so one that is packed or piped is first copied to a file.
static int read_streamed_parquet(const Job *job, Sink *sink, TextStream *stream, Error *err)
{
    int fd = nameless_file(job->corpus->dir, err), status = fd < 0 ? -1 : 0;
    while (status == 0 && stream->raw.size) {
        if (fd_write_all(fd, stream->raw.data, stream->raw.size) < 0)
            status = fail_errno(err, "cannot write a temporary file in %s", job->corpus->dir);
        buffer_resize(&stream->raw, 0);
        if (status == 0)
            status = byte_stream_read(stream->bytes, &stream->raw, TEXT_BLOCK_BYTES, err);
    }
    char *path = xformat("/proc/self/fd/%d", fd);
    if (status == 0)
        status = read_parquet(sink, path, (Slice){0, 1}, job->options, err);
    free(path);
    if (fd >= 0)
        close(fd);
    return status;
}

static int read_decoded(const Job *job, Task *task, TextStream *stream, Error *err)
{
    const InputFile *input = task->input;
    Format format = format_of(input, job->options);
    if (text_stream_more(stream, err) < 0)
        return -1;
    if (format == FORMAT_TEXT && looks_binary(&stream->text)) {
        task->sink.counts.binary_files++;
        return input->in_folder ? 0
                                : fail(err, "it is binary; --from reads text, JSON Lines, CSV, TSV and Parquet, plain "
                                            "or packed with gzip or zstd");
    }
    if (job->options->format == FORMAT_AUTO && input->in_folder && name_has_ending(input->path, "json ") &&
        !looks_like_records(stream->text.data))
        format = FORMAT_TEXT;
    if (format == FORMAT_JSONL)
        return read_jsonl(&task->sink, stream, job->options->column, err);
    if (format == FORMAT_CSV)
        return read_csv(&task->sink, stream, name_has_ending(input->path, "tsv ") ? '\t' : ',', job->options->column,
                        err);
    return read_text(&task->sink, stream, job->file_count, err);
}

static int read_opened(const Job *job, Task *task, TextStream *stream, Error *err)
{
    // A first page's header begins with 0x15, which no text that starts with "PAR1" goes on with.
    bool has_magic = job->options->format == FORMAT_AUTO && text_starts_with(stream->raw.data, "PAR1\x15");
    if (!has_magic && format_of(task->input, job->options) != FORMAT_PARQUET)
        return read_decoded(job, task, stream, err);
    if (byte_stream_is_packed(stream->bytes) || task->input->size == 0)
        return task->slice.index == 0 ? read_streamed_parquet(job, &task->sink, stream, err) : 0;
    int status = read_parquet(&task->sink, task->input->path, task->slice, job->options, err);
    if (job->progress)
        progress_add(job->progress, task->input->size / (int64_t)task->slice.count - (int64_t)stream->raw.size);
    return status;
}

static int read_task(void *context, size_t index, int worker, Error *err)
{
    const Job *job = context;
    Task *task = &job->tasks[index];
    task->sink = (Sink){.corpus = job->corpus, .worker = worker, .counts.files = task->slice.index == 0};
    TextStream stream;
    int status =
        text_stream_open(&stream, task->input->path, job->options->encoding, TEXT_BLOCK_BYTES, job->progress, err);
    if (status == 0)
        status = read_opened(job, task, &stream, err);
    text_stream_close(&stream);
    if (status < 0 && task->input->in_folder)
        error_set(err, "%s (--exclude leaves a file out, and --format text reads every file as text)", err->message);
    return status < 0 ? fail_within(err, "%s", task->input->path) : 0;
}

// A large Parquet file is shared out by row group.
static size_t slice_count(const Job *job, const InputFile *input)
{
    size_t wanted = format_of(input, job->options) == FORMAT_PARQUET ? 1 + (size_t)input->size / (4 << 20) : 1;
    size_t most = 4 * (size_t)job->corpus->threads;
    return wanted < most ? wanted : most;
}

int input_files_read(Corpus *corpus, InputFiles inputs, const ReadOptions *options, Progress *progress, Error *err)
{
    Job job = {corpus, options, progress, inputs.count, NULL};
    size_t count = 0;
    for (size_t i = 0; i < inputs.count; i++) {
        for (Slice slice = {0, slice_count(&job, &inputs.items[i])}; slice.index < slice.count; slice.index++) {
            job.tasks = array_grow(job.tasks, count, sizeof *job.tasks);
            job.tasks[count++] = (Task){.input = &inputs.items[i], .slice = slice};
        }
    }
    int status = parallel_for(count, corpus->threads, read_task, &job, err);
    for (size_t i = 0; i < count; i++)
        corpus_take(corpus, &job.tasks[i].sink);
    free(job.tasks);
    return status;
}

int64_t likely_text_bytes(const char *path, int64_t size)
{
    bool packed = format_of_name(path) == FORMAT_PARQUET || text_ends_with(path, ".gz") || text_ends_with(path, ".zst");
    return packed ? 3 * size : size;
}

int64_t likely_disk_bytes(int64_t text_bytes, int64_t held_bytes)
{
    // A token takes two bytes, and stands for about three.
    return text_bytes * 2 / 3 + (held_bytes > CORPUS_MEMORY_BYTES ? held_bytes : 0);
}
