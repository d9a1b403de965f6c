#include "prepare/json/json_record.h"

#include "base/memory.h"
#include "base/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 200, MAX_MEMBERS = 100000, SHORTEST_TEXT = 12, JUDGED_BYTES = 64, LONGEST_NAME = 1024 };

typedef struct {
    const char *at, *end;
    JsonRecord *record;
    size_t values, texts, text_bytes;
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
    *out = (JsonSpan){missing ? JSON_NULL : JSON_OTHER, start, (size_t)(scanner->at - start)};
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

bool may_be_sentences(const char *text, size_t size)
{
    for (size_t i = 0; size >= SHORTEST_TEXT && i < size && i < JUDGED_BYTES; i++)
        if (text[i] == ' ' || (text[i] & 0x80) || (text[i] == '\\' && i + 1 < size && text[i + 1] != '/'))
            return true;
    return false;
}

static bool scan_string_value(Scanner *scanner, JsonSpan *out)
{
    if (!scan_string(scanner, out))
        return false;
    bool is_text = may_be_sentences(out->start, out->size);
    scanner->texts += is_text;
    scanner->text_bytes += is_text ? out->size : 0;
    return true;
}

static bool scan_value(Scanner *scanner, JsonSpan *out, int depth)
{
    *out = (JsonSpan){.kind = JSON_OTHER};
    scanner->values++;
    if (depth > MAX_DEPTH)
        return expected(scanner, "at most 200 levels of nesting");
    if (take(scanner, '"'))
        return scan_string_value(scanner, out);
    const char *start = scanner->at;
    if (!take(scanner, '{') && !take(scanner, '['))
        return scan_word(scanner, out);
    bool scanned = *start == '{' ? scan_object(scanner, depth) : scan_array(scanner, depth);
    *out = (JsonSpan){JSON_NESTED, start, (size_t)(scanner->at - start)};
    return scanned;
}

bool json_record_scan(JsonRecord *record, const char *text, size_t size, size_t *at)
{
    Scanner scanner = {.at = text + *at, .end = text + size, .record = record};
    record->member_count = 0;
    record->is_object = false;
    bool scanned = scan_value(&scanner, &record->value, 0);
    record->values = scanner.values;
    record->texts = scanner.texts;
    record->text_bytes = scanner.text_bytes;
    *at = (size_t)(scanner.at - text);
    return scanned;
}

JsonItems json_items(const char *bracket, const char *end)
{
    return (JsonItems){.at = bracket + 1, .end = end, .closer = *bracket == '{' ? '}' : ']'};
}

static bool scan_to_item(Scanner *scanner, const JsonItems *items, JsonSpan *key)
{
    bool in_list = items->closer == ']';
    if (take(scanner, items->closer))
        return false;
    if (items->started && !take(scanner, ','))
        return expected(scanner, in_list ? "',' or ']'" : "',' or '}'");
    if (!in_list && !take(scanner, '"'))
        return expected(scanner, "a key in double quotes");
    if (!in_list && !(scan_string(scanner, key) && (take(scanner, ':') || expected(scanner, "':'"))))
        return false;
    take(scanner, ' '); // passes white space
    return true;
}

bool json_items_next(JsonItems *items, JsonSpan *key)
{
    JsonRecord faults = {0};
    Scanner scanner = {.at = items->at, .end = items->end, .record = &faults};
    *key = (JsonSpan){0};
    bool found = scan_to_item(&scanner, items, key);
    items->at = scanner.at;
    items->started = true;
    items->expected = faults.expected;
    return found;
}

bool json_items_value(JsonItems *items, JsonRecord *record)
{
    size_t at = 0;
    bool scanned = json_record_scan(record, items->at, (size_t)(items->end - items->at), &at);
    items->at += at;
    items->expected = scanned ? NULL : record->expected;
    return scanned;
}

typedef struct {
    Scanner scanner;
    Buffer name, key;
    JsonVisit *visit;
    void *context;
} Walk;

static int walk_value(Walk *walk, JsonLeaf leaf, Error *err)
{
    Scanner *scanner = &walk->scanner;
    if (take(scanner, '"')) {
        scan_string(scanner, &leaf.string);
        leaf.name = buffer_text(&walk->name);
        return walk->visit(walk->context, &leaf, err);
    }
    if (*scanner->at != '{' && *scanner->at != '[') {
        scan_word(scanner, &leaf.string);
        leaf.name = buffer_text(&walk->name);
        return leaf.string.kind == JSON_NULL ? walk->visit(walk->context, &leaf, err) : 0;
    }
    JsonItems items = json_items(scanner->at++, scanner->end);
    size_t length = walk->name.size;
    bool outermost = items.closer == ']' && !leaf.in_list;
    leaf.in_list |= outermost;
    for (JsonSpan key = {0}; scan_to_item(scanner, &items, &key); items.started = true, leaf.item += outermost) {
        if (key.start) {
            json_unescape(&walk->key, key);
            buffer_printf(&walk->name, "%s%.*s", length ? "." : "", length < LONGEST_NAME ? LONGEST_NAME : 0,
                          buffer_text(&walk->key));
        }
        if (walk_value(walk, leaf, err) < 0)
            return -1;
        buffer_resize(&walk->name, length);
    }
    return 0;
}

int json_walk(JsonSpan value, const char *name, JsonVisit *visit, void *context, Error *err)
{
    if (value.kind != JSON_NESTED)
        return value.kind == JSON_STRING ? visit(context, &(JsonLeaf){.name = name, .string = value}, err) : 0;
    JsonRecord faults = {0}; // there are none, as the value was scanned
    Walk walk = {{.at = value.start, .end = value.start + value.size, .record = &faults}, {0}, {0}, visit, context};
    buffer_puts(&walk.name, name);
    int status = walk_value(&walk, (JsonLeaf){0}, err);
    buffer_free(&walk.name);
    buffer_free(&walk.key);
    return status;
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
