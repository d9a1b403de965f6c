#include "data/splitter.h"

#include "base/text.h"
#include "data/ascii_window.h"
#include "data/unicode_table.h"

#include <pthread.h>
#include <string.h>

typedef enum { OTHER, LETTER, NUMBER, SPACE, NEWLINE, END } Kind;

typedef struct {
    Kind kind;
    unsigned length;
} Character;

typedef struct {
    const unsigned char *bytes;
    size_t size;
} Text;

enum { KNOWN_CODES = 0x32400 }; // no letter, number or space lies past this
static unsigned char kinds[KNOWN_CODES];

static void mark(const CodeRange *ranges, Kind kind)
{
    for (; ranges->last; ranges++)
        memset(kinds + ranges->first, (int)kind, ranges->last - ranges->first + 1);
}

static void fill_kinds(void)
{
    static const CodeRange spaces[] = {{0x9, 0xd},
                                       {0x20, 0x20},
                                       {0x85, 0x85},
                                       {0xa0, 0xa0},
                                       {0x1680, 0x1680},
                                       {0x2000, 0x200a},
                                       {0x2028, 0x2029},
                                       {0x202f, 0x202f},
                                       {0x205f, 0x205f},
                                       {0x3000, 0x3000},
                                       {0, 0}};
    mark(unicode_letters, LETTER);
    mark(unicode_numbers, NUMBER);
    mark(spaces, SPACE);
    kinds['\r'] = kinds['\n'] = NEWLINE;
}

static Character rare_character_at(Text text, size_t at)
{
    uint32_t code = 0;
    int length = utf8_decode(&code, (const char *)text.bytes + at, text.size - at);
    return (Character){length && code < KNOWN_CODES ? kinds[code] : OTHER, length ? (unsigned)length : 1};
}

static inline Character character_at(Text text, size_t at)
{
    if (at == text.size)
        return (Character){END, 0};
    const unsigned char *bytes = text.bytes + at;
    if (bytes[0] < 0x80)
        return (Character){kinds[bytes[0]], 1};
    if (text.size - at >= 3 && (bytes[1] & 0xc0) == 0x80) {
        if (bytes[0] >= 0xc2 && bytes[0] < 0xe0)
            return (Character){kinds[(bytes[0] & 0x1f) << 6 | (bytes[1] & 0x3f)], 2};
        if (bytes[0] > 0xe0 && bytes[0] < 0xed && (bytes[2] & 0xc0) == 0x80)
            return (Character){kinds[(bytes[0] & 0xf) << 12 | (bytes[1] & 0x3f) << 6 | (bytes[2] & 0x3f)], 3};
    }
    return rare_character_at(text, at);
}

static inline size_t skip_kind(Text text, size_t at, Kind kind)
{
    for (Character next; (next = character_at(text, at)).kind == kind;)
        at += next.length;
    return at;
}

// The length of s, d, m, t, ll, ve or re in any case at text[at], or 0. U+017F, the long s, folds to s.
static size_t contraction_length(Text text, size_t at)
{
    unsigned first = at < text.size ? text.bytes[at] : 0, second = at + 1 < text.size ? text.bytes[at + 1] : 0;
    if (first == 0xc5 && second == 0xbf)
        return 2;
    first |= 0x20;
    second |= 0x20;
    if (first == 's' || first == 'd' || first == 'm' || first == 't')
        return 1;
    return (first == 'l' && second == 'l') || ((first == 'v' || first == 'r') && second == 'e') ? 2 : 0;
}

static size_t end_of_punctuation(Text text, size_t at)
{
    return skip_kind(text, skip_kind(text, at, OTHER), NEWLINE);
}

// A run goes through its last line break. Without one, it leaves its last character to the word that follows.
static size_t end_of_space(Text text, size_t start)
{
    size_t at = start, last = start, after_newline = 0;
    Character next;
    while ((next = character_at(text, at)).kind == SPACE || next.kind == NEWLINE) {
        last = at;
        at += next.length;
        after_newline = next.kind == NEWLINE ? at : after_newline;
    }
    if (after_newline)
        return after_newline;
    return next.kind == END || last == start ? at : last;
}

static size_t end_of_piece(Text text, size_t at)
{
    Character first = character_at(text, at);
    size_t after = at + first.length;
    if (first.kind == LETTER)
        return skip_kind(text, after, LETTER);
    size_t contraction = text.bytes[at] == '\'' ? contraction_length(text, after) : 0;
    if (contraction)
        return after + contraction;
    Character second = character_at(text, after);
    if (first.kind == NUMBER)
        return second.kind == NUMBER ? after + second.length : after;
    if (second.kind == LETTER && first.kind != NEWLINE)
        return skip_kind(text, after + second.length, LETTER);
    if (first.kind == OTHER || (text.bytes[at] == ' ' && second.kind == OTHER))
        return end_of_punctuation(text, after);
    return end_of_space(text, at);
}

// Adds the starts of pieces that the ASCII at text[at] settles, and returns how many. There is room for a window's.
static size_t cut_window(size_t *cuts, Text text, size_t at)
{
    uint64_t apostrophes = 0, settled = 0;
    uint64_t starts = ascii_window_starts(text.bytes + at, text.size - at, &apostrophes, &settled);
    for (; apostrophes; apostrophes &= apostrophes - 1) {
        size_t place = (size_t)__builtin_ctzll(apostrophes), length = contraction_length(text, at + place + 1);
        starts |= length ? 1ULL << place << (1 + length) : 0;
    }
    starts &= settled & ~1ULL;
    size_t count = 0;
    for (; starts; starts &= starts - 1)
        cuts[count++] = at + (size_t)__builtin_ctzll(starts);
    return count;
}

static bool starts_with_ascii(Text text, size_t at)
{
    uint64_t word = 0;
    if (text.size - at < sizeof word)
        return false;
    memcpy(&word, text.bytes + at, sizeof word);
    return !(word & 0x8080808080808080ULL);
}

size_t splitter_cut(size_t cuts[SPLITTER_BATCH + 1], const char *text, size_t size, size_t at)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_kinds);
    Text all = {(const unsigned char *)text, size};
    size_t count = 0;
    for (cuts[0] = at; count + WINDOW_BYTES <= SPLITTER_BATCH && at < size; at = cuts[count]) {
        size_t found = starts_with_ascii(all, at) ? cut_window(cuts + count + 1, all, at) : 0;
        if (found)
            count += found;
        else
            cuts[++count] = end_of_piece(all, at);
    }
    return count;
}
