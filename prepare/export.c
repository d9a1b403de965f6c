#include "prepare/export.h"

#include "base/file.h"
#include "base/memory.h"
#include "data/loader.h"

#include <inttypes.h>
#include <stdlib.h>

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

static int save(Buffer *contents, const char *dir, const char *name, Error *err)
{
    char *path = xformat("%s/%s.npy", dir, name);
    int status = file_replace(path, contents->data, contents->size, 0644, err);
    free(path);
    return status;
}

static int save_table(const int32_t *table, int vocab, const char *dir, const char *name, Error *err)
{
    Buffer contents = {0};
    char *shape = xformat("%d,", vocab);
    append_header(&contents, "<i4", shape);
    buffer_append(&contents, table, (size_t)vocab * sizeof *table);
    int status = save(&contents, dir, name, err);
    buffer_free(&contents);
    free(shape);
    return status;
}

static int append_rows(Buffer *out, Loader *loader, int64_t rows, size_t row_tokens, Error *err)
{
    size_t bytes = (size_t)rows * row_tokens * sizeof(Token);
    Token *tokens = (Token *)buffer_reserve(out, bytes);
    int32_t *batch = xcalloc(AHEAD_ROWS * row_tokens, sizeof *batch);
    int status = 0;
    ReadPlace place;
    for (int count = 0; rows > 0 && status == 0; rows -= count) {
        count = rows < AHEAD_ROWS ? (int)rows : AHEAD_ROWS;
        status = loader_next(loader, batch, count, &place, err);
        for (size_t i = 0; i < (size_t)count * row_tokens; i++)
            *tokens++ = (Token)batch[i];
    }
    buffer_resize(out, out->size + bytes);
    free(batch);
    return status;
}

static int save_rows(const Dataset *dataset, const char *dir, Split split, int64_t rows, int seq, Error *err)
{
    Loader *loader = NULL;
    if (loader_open(&loader, dataset, (LoaderOptions){.split = split, .seq = seq, .ahead_rows = 2 * AHEAD_ROWS}, err) <
        0)
        return -1;
    Buffer contents = {0};
    char *shape = xformat("%" PRId64 ", %d", rows, seq + 1);
    append_header(&contents, "<u2", shape);
    int status = append_rows(&contents, loader, rows, (size_t)seq + 1, err) < 0
                     ? -1
                     : save(&contents, dir, split_names[split], err);
    buffer_free(&contents);
    free(shape);
    loader_close(loader);
    return status;
}

int export_rows(const char *name, const char *dir, Split split, int64_t rows, int seq, Error *err)
{
    if (rows > max_tokens / (seq + 1))
        return fail(err, "%" PRId64 " rows of %d tokens are past the limit of %" PRId64 " tokens", rows, seq + 1,
                    max_tokens);
    Dataset *dataset = NULL;
    if (dir_make(dir, err) < 0 || dataset_open(&dataset, name, err) < 0)
        return -1;
    const DatasetInfo *info = dataset_info(dataset);
    bool failed = save_rows(dataset, dir, split, rows, seq, err) < 0 ||
                  save_table(info->token_bytes, info->vocab, dir, "token_bytes", err) < 0 ||
                  save_table(info->token_bytes_exact, info->vocab, dir, "token_bytes_exact", err) < 0;
    dataset_close(dataset);
    return failed ? -1 : 0;
}
