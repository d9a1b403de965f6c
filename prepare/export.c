#include "prepare/prepare.h"

#include "base/file.h"
#include "base/memory.h"
#include "data/loader.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { AHEAD_ROWS = 64 };
static const int64_t max_tokens = 1LL << 31;

// Version 1.0 of the format, padded to 128 bytes.
static void append_header(Buffer *out, const char *type, const char *shape)
{
    char *description = xformat("{'descr': '%s', 'fortran_order': False, 'shape': (%s)}", type, shape);
    buffer_append(out, "\x93NUMPY\x01\x00\x76\x00", 10);
    buffer_printf(out, "%-117s\n", description);
    free(description);
}

typedef struct {
    char *path;
    Buffer contents;
} ArrayFile;

static int check_vacant(const ArrayFile *file, Error *err)
{
    Mapping old = {0};
    if (!path_exists(file->path))
        return 0;
    if (file_map(&old, file->path, err) < 0)
        return -1;
    bool same = old.size == file->contents.size && memcmp(old.data, file->contents.data, old.size) == 0;
    file_unmap(&old);
    return same ? 0
                : fail(err, "%s exists with other contents; export to another folder, or add --replace", file->path);
}

static ArrayFile make_table(const int32_t *table, int vocab, const char *dir, const char *name)
{
    ArrayFile file = {.path = xformat("%s/%s.npy", dir, name)};
    char *shape = xformat("%d,", vocab);
    append_header(&file.contents, "<i4", shape);
    buffer_append(&file.contents, table, (size_t)vocab * sizeof *table);
    free(shape);
    return file;
}

static int make_rows(Buffer *out, const Dataset *dataset, Split split, int64_t rows, int seq, Error *err)
{
    Loader *loader = NULL;
    LoaderOptions options = {.split = split, .seq = seq, .ahead_rows = 2 * AHEAD_ROWS};
    if (loader_open(&loader, dataset, options, err) < 0)
        return -1;
    char *shape = xformat("%" PRId64 ", %d", rows, seq + 1);
    append_header(out, "<u2", shape);
    size_t row_tokens = (size_t)seq + 1, bytes = (size_t)rows * row_tokens * sizeof(Token);
    Token *tokens = (Token *)buffer_reserve(out, bytes);
    int32_t *batch = xcalloc(AHEAD_ROWS * row_tokens, sizeof *batch);
    int status = 0;
    for (int count = 0; rows > 0 && status == 0; rows -= count) {
        count = rows < AHEAD_ROWS ? (int)rows : AHEAD_ROWS;
        status = loader_next(loader, batch, count, &(ReadPlace){0}, err);
        for (size_t i = 0; i < (size_t)count * row_tokens; i++)
            *tokens++ = (Token)batch[i];
    }
    buffer_resize(out, out->size + bytes);
    free(batch);
    free(shape);
    loader_close(loader);
    return status;
}

int export_rows(const char *name, const char *dir, Split split, int64_t rows, int seq, bool replace, Error *err)
{
    if (rows > max_tokens / (seq + 1))
        return fail(err, "%" PRId64 " rows of %d tokens are past the limit of %" PRId64 " tokens", rows, seq + 1,
                    max_tokens);
    Dataset *dataset = NULL;
    if (dir_make(dir, err) < 0 || dataset_open(&dataset, name, err) < 0)
        return -1;
    const DatasetInfo *info = dataset_info(dataset);
    ArrayFile files[] = {{.path = xformat("%s/%s.npy", dir, split_names[split])},
                         make_table(info->token_bytes, info->vocab, dir, "token_bytes"),
                         make_table(info->token_bytes_exact, info->vocab, dir, "token_bytes_exact")};
    int status = make_rows(&files[0].contents, dataset, split, rows, seq, err);
    for (size_t i = 0; i < COUNT_OF(files) && status == 0 && !replace; i++)
        status = check_vacant(&files[i], err);
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        if (status == 0)
            status = file_replace(files[i].path, files[i].contents.data, files[i].contents.size, 0644, err);
        buffer_free(&files[i].contents);
        free(files[i].path);
    }
    dataset_close(dataset);
    return status;
}
