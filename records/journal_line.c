#include "records/journal_line.h"

#include <stdio.h>
#include <string.h>
#include <zlib.h>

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

void journal_line_append(Buffer *out, const cJSON *record)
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

LinePiece journal_line_take(const char *text, size_t size)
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
