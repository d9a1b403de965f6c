#include "prepare/readers/json_record.h"

#include "base/memory.h"
#include "base/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 200, MAX_MEMBERS = 100000, SHORTEST_TEXT = 12, JUDGED_BYTES = 64 };

typedef struct {
    const char *at, *end;
    JsonRecord *record;
    size_t texts, text_bytes;
} Scanner;

static bool expected(Scanner *scanner, const char *what)
{
    scanner->record->expected = what;
    return false;
}

// Skips white space, then takes `wanted` if it is next.
static bool take(Scanner *scanner, char wanted)
{
    while (scanner->at < scanner->end && isspace((unsigned char)*scanner->at))
        scanner->at++;
    bool found = scanner->at < scanner->end && *scanner->at == wanted;
    scanner->at += found;
    return found;
}

static bool scan_escape(Scanner *scanner)
{
    if (++scanner->at == scanner->end || !*scanner->at || !strchr("\"\\/bfnrtu", *scanner->at))
        return expected(scanner, "one of \" \\ / b f n r t u after a backslash");
    for (int digits = *scanner->at++ == 'u' ? 4 : 0; digits > 0; digits--, scanner->at++)
        if (scanner->at == scanner->end || !isxdigit((unsigned char)*scanner->at))
            return expected(scanner, "four hex digits after \\u");
    return true;
}

// From just after the opening quote.
static bool scan_string(Scanner *scanner, JsonSpan *out)
{
    const char *start = scanner->at;
    for (;;) {
        const char *at = scanner->at;
        while (at < scanner->end && *at != '"' && *at != '\\' && *at != '\n')
            at++;
        scanner->at = at;
        if (at == scanner->end || *at == '\n')
            return expected(scanner, "a closing quote");
        if (*at == '"')
            break;
        if (!scan_escape(scanner))
            return false;
    }
    *out = (JsonSpan){JSON_STRING, start, (size_t)(scanner->at++ - start)};
    return true;
}

static bool scan_word(Scanner *scanner, JsonSpan *out)
{
    const char *start = scanner->at;
    while (scanner->at < scanner->end &&
           (isalnum((unsigned char)*scanner->at) || (*scanner->at && strchr("+-.", *scanner->at))))
        scanner->at++;
    if (scanner->at == scanner->end)
        return expected(scanner, "the rest of the record");
    char *word = xformat("%.*s", (int)(scanner->at - start), start), *rest = NULL;
    bool missing = strcmp(word, "null") == 0 || strcmp(word, "NaN") == 0; // pandas has NaN for missing text
    (void)strtod(word, &rest);
    bool valid = missing || strcmp(word, "true") == 0 || strcmp(word, "false") == 0 || (*word && !*rest);
    free(word);
    *out = (JsonSpan){.kind = missing ? JSON_NULL : JSON_OTHER};
    if (!valid)
        scanner->at = start;
    return valid || expected(scanner, "a value");
}

static bool scan_value(Scanner *scanner, JsonSpan *out, int depth);

static bool scan_object(Scanner *scanner, int depth)
{
    JsonRecord *record = scanner->record;
    record->is_object |= depth == 0;
    if (take(scanner, '}'))
        return true;
    do {
        JsonMember member;
        if (!take(scanner, '"'))
            return expected(scanner, "a key in double quotes");
        if (!scan_string(scanner, &member.key))
            return false;
        if (!take(scanner, ':'))
            return expected(scanner, "':'");
        size_t texts = scanner->texts, text_bytes = scanner->text_bytes;
        if (!scan_value(scanner, &member.value, depth + 1))
            return false;
        member.texts = scanner->texts - texts;
        member.text_bytes = scanner->text_bytes - text_bytes;
        if (depth > 0)
            continue;
        if (record->member_count == MAX_MEMBERS)
            return expected(scanner, "at most 100,000 keys");
        record->members = array_grow(record->members, record->member_count, sizeof member);
        record->members[record->member_count++] = member;
    } while (take(scanner, ','));
    return take(scanner, '}') || expected(scanner, "',' or '}'");
}

static bool scan_array(Scanner *scanner, int depth)
{
    if (take(scanner, ']'))
        return true;
    do {
        JsonSpan item;
        if (!scan_value(scanner, &item, depth + 1))
            return false;
    } while (take(scanner, ','));
    return take(scanner, ']') || expected(scanner, "',' or ']'");
}

// Ids and URLs have no space, escape or letter outside ASCII.
static bool scan_string_value(Scanner *scanner, JsonSpan *out)
{
    if (!scan_string(scanner, out))
        return false;
    bool is_text = false;
    for (size_t i = 0; out->size >= SHORTEST_TEXT && i < out->size && i < JUDGED_BYTES && !is_text; i++)
        is_text = out->start[i] == ' ' || (out->start[i] & 0x80) || (out->start[i] == '\\' && out->start[i + 1] != '/');
    scanner->texts += is_text;
    scanner->text_bytes += is_text ? out->size : 0;
    return true;
}

static bool scan_value(Scanner *scanner, JsonSpan *out, int depth)
{
    *out = (JsonSpan){.kind = JSON_NESTED};
    if (depth > MAX_DEPTH)
        return expected(scanner, "at most 200 levels of nesting");
    if (take(scanner, '"'))
        return scan_string_value(scanner, out);
    if (take(scanner, '{'))
        return scan_object(scanner, depth);
    if (take(scanner, '['))
        return scan_array(scanner, depth);
    return scan_word(scanner, out);
}

bool json_record_scan(JsonRecord *record, const char *text, size_t size, size_t *at)
{
    Scanner scanner = {.at = text + *at, .end = text + size, .record = record};
    record->member_count = 0;
    record->is_object = false;
    bool scanned = scan_value(&scanner, &record->value, 0);
    *at = (size_t)(scanner.at - text);
    return scanned;
}

static uint32_t read_hex(const char *digits)
{
    uint32_t value = 0;
    for (int i = 0; i < 4; i++)
        value = value << 4 | (uint32_t)(digits[i] <= '9' ? digits[i] - '0' : (digits[i] | 0x20) - 'a' + 10);
    return value;
}

// From the backslash of \uXXXX; returns what follows it, or what follows its pair.
static const char *append_code(Buffer *out, const char *at, const char *end)
{
    uint32_t code = read_hex(at + 2);
    at += 6;
    uint32_t pair = end - at >= 6 && at[0] == '\\' && at[1] == 'u' ? utf16_pair(code, read_hex(at + 2)) : 0;
    utf8_append(out, pair ? pair : code);
    return pair ? at + 6 : at;
}

void json_unescape(Buffer *out, JsonSpan string)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    buffer_resize(out, 0);
    for (const char *at = string.start, *end = at + string.size; at < end;) {
        const char *escape = memchr(at, '\\', (size_t)(end - at));
        buffer_append(out, at, (size_t)((escape ? escape : end) - at));
        if (!escape)
            break;
        if (escape[1] == 'u') {
            at = append_code(out, escape, end);
        } else {
            buffer_putc(out, meanings[strchr(letters, escape[1]) - letters]);
            at = escape + 2;
        }
    }
}
