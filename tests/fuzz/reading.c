#include "tests/fuzz/fuzz.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "prepare/readers/files.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static void assert_utf8(const char *text, size_t size)
{
    for (size_t at = 0; at < size;) {
        uint32_t code = 0;
        int length = utf8_decode(&code, text + at, size - at);
        assert(length > 0);
        at += (size_t)length;
    }
}

void read_as_file(const uint8_t *data, size_t size, Format format, const char *column)
{
    int fd = memfd_create("input", 0), written = fd_write_all(fd, data, size);
    assert(written == 0);
    InputFile file = {.path = xformat("/proc/self/fd/%d", fd), .size = (int64_t)size};
    Corpus corpus = {.dir = "/tmp", .threads = 1};
    Buffer scratch = {0};
    Error err = {0};
    if (input_files_read(&corpus, (InputFiles){&file, 1},
                         &(ReadOptions){.format = format, .column = column, .quiet = true}, &err) < 0)
        assert(text_starts_with(err.message, file.path));
    for (size_t i = 0; i < corpus.documents.count; i++) {
        const char *text = NULL;
        if (corpus_text(&text, &corpus, &corpus.documents.items[i], &scratch, &err) == 0)
            assert_utf8(text, corpus.documents.items[i].size);
    }
    buffer_free(&scratch);
    corpus_clear(&corpus);
    free(file.path);
    close(fd);
}
