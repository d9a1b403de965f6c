#include "base/text.h"

#include "base/memory.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

bool text_to_int(int64_t *out, const char *text)
{
    char *end = NULL;
    errno = 0;
    long long value = strtoll(text, &end, 10);
    if (errno || end == text || *end)
        return false;
    *out = value;
    return true;
}

bool text_to_double(double *out, const char *text)
{
    char *end = NULL;
    double value = strtod(text, &end);
    if (end == text || *end || !isfinite(value))
        return false;
    *out = value;
    return true;
}

bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), tail = strlen(suffix);
    return length >= tail && strcmp(text + length - tail, suffix) == 0;
}

bool text_lists(const char *spaced_names, const char *name)
{
    char *spaced = xformat(" %s ", name);
    bool listed = strstr(spaced_names, spaced);
    free(spaced);
    return listed;
}

int utf8_decode(uint32_t *code, const char *text, size_t size)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    if (size == 0)
        return 0;
    if (bytes[0] < 0x80) {
        *code = bytes[0];
        return 1;
    }
    int length = bytes[0] >= 0xf8 ? 0 : bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : bytes[0] >= 0xc0 ? 2 : 0;
    if (length == 0 || (size_t)length > size)
        return 0;
    uint32_t value = bytes[0] & (0x7fU >> length);
    for (int i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        value = value << 6 | (bytes[i] & 0x3fU);
    }
    if (value < smallest[length] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff))
        return 0;
    *code = value;
    return length;
}

void utf8_append(Buffer *out, uint32_t code)
{
    static const unsigned char lead[] = {0, 0, 0xc0, 0xe0, 0xf0};
    if (code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
        code = 0xfffd;
    int length = 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    unsigned char bytes[4];
    for (int i = length - 1; i > 0; i--, code >>= 6)
        bytes[i] = 0x80 | (code & 0x3f);
    bytes[0] = (unsigned char)(lead[length] | code);
    buffer_append(out, bytes, (size_t)length);
}

uint32_t utf16_pair(uint32_t high, uint32_t low)
{
    bool paired = high >> 10 == 0xd800 >> 10 && low >> 10 == 0xdc00 >> 10;
    return paired ? 0x10000 + ((high & 0x3ff) << 10 | (low & 0x3ff)) : 0;
}

// C0 and C1 controls, and the overrides that reverse the direction of the text after them.
static bool is_control(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

void text_append_printable(Buffer *out, const char *text, bool multiline)
{
    for (size_t left = strlen(text); left > 0;) {
        uint32_t code = 0;
        size_t length = (size_t)utf8_decode(&code, text, left);
        if (length && (code == '\t' || code == '\n' || code == '\r'))
            buffer_putc(out, (char)(multiline && code != '\r' ? code : ' '));
        else if (!length || is_control(code))
            buffer_puts(out, "\xef\xbf\xbd");
        else
            buffer_append(out, text, length);
        length += !length;
        text += length;
        left -= length;
    }
}

void text_print(FILE *out, const char *text)
{
    Buffer safe = {0};
    text_append_printable(&safe, text, true);
    fputs(buffer_text(&safe), out);
    fflush(out);
    buffer_free(&safe);
}

void text_append_clipped(Buffer *out, const char *text, size_t max_bytes)
{
    size_t start = out->size;
    text_append_printable(out, text, false);
    if (out->size - start <= max_bytes)
        return;
    size_t end = start + max_bytes - 3;
    while ((out->data[end] & 0xc0) == 0x80)
        end--;
    buffer_resize(out, end);
    buffer_puts(out, "...");
}

void text_append_shell_word(Buffer *out, const char *text)
{
    bool plain = *text != '\0';
    for (const char *at = text; plain && *at; at++)
        plain = (*at > 0 && isalnum((unsigned char)*at)) || strchr("_-+=.,/:@%", *at);
    if (plain) {
        buffer_puts(out, text);
        return;
    }
    buffer_putc(out, '\'');
    for (const char *at = text; *at; at++) {
        if (*at == '\'')
            buffer_puts(out, "'\\'");
        buffer_putc(out, *at);
    }
    buffer_putc(out, '\'');
}

enum { LONGEST_WORD = 64 };

// Edits between two words, ignoring case; swapping neighbours is one edit.
static int edit_distance(const char *a, int a_length, const char *b, int b_length)
{
    int cost[LONGEST_WORD + 1][LONGEST_WORD + 1] = {{0}};
    for (int i = 0; i <= a_length; i++) {
        for (int j = 0; j <= b_length; j++) {
            int best = i + j;
            if (i && j) {
                best = cost[i - 1][j - 1] + (tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]));
                best = cost[i - 1][j] < best ? cost[i - 1][j] + 1 : best;
                best = cost[i][j - 1] < best ? cost[i][j - 1] + 1 : best;
            }
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1] && cost[i - 2][j - 2] < best)
                best = cost[i - 2][j - 2] + 1;
            cost[i][j] = best;
        }
    }
    return cost[a_length][b_length];
}

void suggestion_offer(Suggestion *suggestion, const char *candidate)
{
    size_t typed = strlen(suggestion->word), length = strlen(candidate);
    if (typed > LONGEST_WORD || length > LONGEST_WORD)
        return;
    int distance = edit_distance(suggestion->word, (int)typed, candidate, (int)length);
    if (distance <= 1 + (int)typed / 4 && (!suggestion->best || distance < suggestion->distance)) {
        suggestion->best = candidate;
        suggestion->distance = distance;
    }
}
