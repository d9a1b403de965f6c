#include "prepare/readers/markers.h"

#include "base/memory.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

static size_t marker_length(const char *text, size_t size)
{
    static const char *const markers[] = {"<|endoftext|>",
                                          "<|end_of_text|>",
                                          "<|startoftext|>",
                                          "<|start_of_text|>",
                                          "<|beginoftext|>",
                                          "<|begin_of_text|>",
                                          "<|endofdocument|>",
                                          "<|end_of_document|>",
                                          "<|eos|>",
                                          "<|bos|>",
                                          "<|eod|>",
                                          "<｜end▁of▁sentence｜>",
                                          "<｜begin▁of▁sentence｜>",
                                          "<endoftext>",
                                          "<eos>",
                                          "<bos>",
                                          "<eod>",
                                          "</s>",
                                          "<s>"};
    for (size_t i = 0; i < COUNT_OF(markers) && size >= 3; i++)
        if (markers[i][1] == (char)tolower((unsigned char)text[1]) && strlen(markers[i]) <= size &&
            strncasecmp(text, markers[i], strlen(markers[i])) == 0)
            return strlen(markers[i]);
    return 0;
}

// As in eos = "<|endoftext|>", and unlike "The end."<|endoftext|>"Hello", where the first quote closes a sentence.
static bool is_quoted(const char *text, size_t size, size_t start, size_t end)
{
    if (start == 0 || end == size || !text[end] || !strchr("\"'`", text[end]) || text[start - 1] != text[end])
        return false;
    return start == 1 || text[end] == '`' || strchr(" \t\n([{=:", text[start - 2]) ||
           (end + 1 < size && strchr(",;)]}", text[end + 1]));
}

bool marker_find(Marker *out, const char *text, size_t size, size_t limit)
{
    bool struck_out = false; // after an <s> in mid-line, which is HTML's
    for (const char *at = text; (at = memchr(at, '<', limit - (size_t)(at - text))); at++) {
        size_t start = (size_t)(at - text), length = marker_length(at, size - start), end = start + length;
        if (!length || is_quoted(text, size, start, end))
            continue;
        bool opens = length == strlen("<s>"), closes = length == strlen("</s>");
        if ((opens && start > 0 && at[-1] != '\n') || (closes && struck_out)) {
            struck_out = opens;
            continue;
        }
        size_t after = end;
        while (after < size && after - end < MARKER_MARGIN_BYTES / 2 && text[after] && strchr(" \t\r", text[after]))
            after++;
        *out = (Marker){start, after + (after < size && text[after] == '\n')};
        return true;
    }
    return false;
}
