#include "prepare/readers/mojibake.h"

#include "base/text.h"

#include <inttypes.h>
#include <sys/param.h>
#include <wchar.h>

enum { MOST_DOCUMENTS = 2000, MOST_BYTES = 16 << 10, REPLACEMENT = 0xfffd };

static uint32_t take_character(const char **at, const char *end)
{
    uint32_t code = 0;
    int length = *at < end ? utf8_decode(&code, *at, (size_t)(end - *at)) : 0;
    *at += length ? length : *at < end;
    return length ? code : 0;
}

// Whether it is what one of UTF-8's later bytes, 0x80 to 0xbf, becomes in either character set.
static bool is_later_byte(uint32_t code)
{
    return (code >= 0x80 && code <= 0xbf) ||
           (code > 0xbf && wcschr(L"€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ\xfffd", (wchar_t)code));
}

// Takes the rest of a misread character that begins with `first`, if there is one.
static bool take_misread(const char **at, const char *end, uint32_t first)
{
    if (first < 0xc2 || first > 0xf4)
        return false;
    const char *next = *at;
    for (int later = first < 0xe0 ? 1 : first < 0xf0 ? 2 : 3; later > 0; later--)
        if (!is_later_byte(take_character(&next, end)))
            return false;
    *at = next;
    return true;
}

// Sound text has such runs by chance, as French has in "« café »", but has more characters that are in none.
static void count_document(Mojibake *counts, const char *text, size_t size)
{
    size_t sound = 0, misread = 0, replaced = 0;
    for (const char *at = text, *end = text + size; at < end;) {
        if (!(*at & 0x80)) {
            at++;
            continue;
        }
        uint32_t code = take_character(&at, end);
        if (take_misread(&at, end, code))
            misread++;
        else if (code == REPLACEMENT)
            replaced++;
        else
            sound++;
    }
    counts->documents++;
    counts->beyond_ascii += sound + misread + replaced > 0;
    counts->misread += misread > sound && misread >= replaced;
    counts->replaced += replaced > sound && replaced > misread;
}

int mojibake_count(Mojibake *counts, const Corpus *corpus, Documents documents, Error *err)
{
    Buffer scratch = {0};
    int status = 0;
    for (size_t i = 0, count = MIN(documents.count, MOST_DOCUMENTS); i < count && status == 0; i++) {
        Document start = documents.items[i * documents.count / count];
        start.size = MIN(start.size, MOST_BYTES);
        const char *text = NULL;
        if ((status = corpus_text(&text, corpus, &start, &scratch, err)) == 0)
            count_document(counts, text, start.size);
    }
    buffer_free(&scratch);
    return status;
}

void mojibake_merge(Mojibake *counts, Mojibake other)
{
    counts->documents += other.documents;
    counts->beyond_ascii += other.beyond_ascii;
    counts->misread += other.misread;
    counts->replaced += other.replaced;
}

// A quarter of all documents; or, as much English is plain ASCII, many that are nearly all of those that could show it.
int mojibake_judge(Mojibake counts, Error *err)
{
    enum { FEW = 2, MANY = 20 };
    int64_t garbled = counts.misread + counts.replaced;
    bool common = garbled > FEW && 4 * garbled >= counts.documents;
    bool thorough = garbled >= MANY && 20 * garbled >= counts.documents && 10 * garbled >= 9 * counts.beyond_ascii;
    if (!common && !thorough)
        return 0;
    return fail(err,
                "%" PRId64 " of %" PRId64 " documents looked at are mojibake: %s. Export the text again from its "
                "source; --encoding UTF-8 reads it as it is",
                garbled, counts.documents,
                counts.misread >= counts.replaced
                    ? "UTF-8 that was read as Windows-1252 or Latin-1, so that \"é\" became \"Ã©\""
                    : "their letters were replaced with U+FFFD when they were read in the wrong encoding");
}
