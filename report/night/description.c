#include "report/night/description.h"

#include "base/memory.h"
#include "base/text.h"

#include <ctype.h>
#include <string.h>

// Lists of words are in lower case, each between spaces.
// These begin a reason or a result, in which values are only quoted. It runs to the end of its clause.
static const char REASONS[] = " since because as so after given despite while whereas although though unlike like than "
                              "vs versus instead was were had previously formerly earlier currently keeping on for "
                              "val_bpb val_loss train_loss tok_sec num_steps memory_gb peak_vram_mb ";
// After one of these, a change may have been made in either direction, or not at all.
static const char DOUBTS[] = " revert reverts reverted reverting undo undid undoing rollback not no without remove "
                             "removed replace replaced drop dropped tried old previous prior last ";
static const char VERBS[] = " set use try add increase decrease raise lower reduce change halve double switch bump "
                            "enable disable remove ";
static const char JOINERS[] = " and with plus also then ";

static bool is_word_byte(char byte)
{
    return isalnum((unsigned char)byte) || byte == '_';
}

static Span word_at(const char *at)
{
    Span word = {at, 0};
    while (is_word_byte(at[word.size]))
        word.size++;
    return word;
}

static bool same_word(Span word, const char *text, size_t size)
{
    return word.size == size && strncasecmp(word.text, text, size) == 0;
}

static bool is_among(Span word, const char *list)
{
    for (const char *at = list + 1; *at; at = strchr(at, ' ') + 1)
        if (same_word(word, at, strcspn(at, " ")))
            return true;
    return false;
}

static const char *skip_blanks(const char *at)
{
    for (;;) {
        at += strspn(at, " \t`");
        if (!text_starts_with(at, "\u00a0"))
            return at;
        at += strlen("\u00a0");
    }
}

// The length of the arrow to the right that stands here, or 0.
static size_t arrow_size(const char *at)
{
    static const char *const spelt[] = {"&rarr;", "-&gt;", "=&gt;", "\\rightarrow", "\\to", "\u2013>", "\u2014>", ">>"};
    for (size_t i = 0; i < COUNT_OF(spelt); i++)
        if (text_starts_with(at, spelt[i]))
            return strlen(spelt[i]);
    size_t shaft = strspn(at, "-=~");
    if (at[shaft] == '>' && shaft > 0)
        return shaft + 1;
    uint32_t code = 0;
    size_t size = (size_t)utf8_decode(&code, at, strnlen(at, 4));
    bool is_arrow = code == 0x2192 || code == 0x21a6 || code == 0x21d2 || code == 0x21e2 || code == 0x21e8 ||
                    code == 0x21fe || code == 0x27f6 || code == 0x27f9 || code == 0x27fc || code == 0x2b62 ||
                    code == 0x2b95 || code == 0x2794 || (code >= 0x2798 && code <= 0x27af);
    return !is_arrow ? 0 : size + (text_starts_with(at + size, "\ufe0f") ? strlen("\ufe0f") : 0);
}

// MATRIX_LR, DEPTH or weight_decay.
static bool is_name(Span word)
{
    size_t capitals = strspn(word.text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789");
    return word.size >= 5 && isalpha((unsigned char)*word.text) &&
           (capitals == word.size || memchr(word.text, '_', word.size));
}

static bool is_number(Span value)
{
    return value.size > 0 && isdigit((unsigned char)value.text[strspn(value.text, "-.")]);
}

// A number, a word, or something in quotes or brackets; empty if there is none.
static Span value_at(const char *at)
{
    static const char opening[] = "\"'([", closing[] = "\"')]";
    const char *opens = *at ? strchr(opening, *at) : NULL;
    if (opens) {
        const char *close = strchr(at + 1, closing[opens - opening]);
        return (Span){at, close ? (size_t)(close + 1 - at) : 0};
    }
    const char *end = at;
    for (;; end++) {
        bool before_digit = *end && isdigit((unsigned char)end[1]);
        bool inner = *end && (strchr("*^/", *end) || (before_digit && strchr(".,", *end)));
        bool sign = before_digit && strchr("+-", *end) && (end == at || tolower((unsigned char)end[-1]) == 'e');
        if (!is_word_byte(*end) && !inner && !sign)
            return (Span){at, (size_t)(end - at)};
    }
}

static bool is_new_value(Span to, Span from)
{
    if (is_number(from) || is_number(to) || to.size == 0)
        return is_number(to);
    bool shouted = strspn(to.text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == to.size;
    return strchr("\"'([", *to.text) || shouted || is_among(to, " true false none ");
}

// Moves past an arrow or "to", if one stands here.
static bool take_link(const char **at)
{
    size_t size = same_word(word_at(*at), "to", 2) ? 2 : arrow_size(*at);
    *at = skip_blanks(*at + size);
    return size > 0;
}

// Moves past "NAME=", as in "NAME=A -> NAME=B".
static const char *skip_name(const char *at, Span name)
{
    const char *after = skip_blanks(at + word_at(at).size);
    return same_word(word_at(at), name.text, name.size) ? skip_blanks(after + (*after == '=')) : at;
}

// "NAME=0.0 left the rate high" goes on to say something about the value, so it does not set it.
static bool ends_statement(const char *at)
{
    Span word = word_at(at);
    if (word.size == 0)
        return !arrow_size(at) && (!*at || !strchr("*/^=<>%?", *at));
    return is_name(word) || is_among(word, JOINERS) || is_among(word, " to for since because so instead ");
}

// Reads the change that begins with this name. Returns where it ends, or NULL.
static const char *read_change(StatedChange *out, Span name, bool may_assign)
{
    const char *at = skip_blanks(name.text + name.size);
    bool assigns = (*at == '=' || *at == ':') && !arrow_size(at);
    at = skip_blanks(at + assigns);
    at = same_word(word_at(at), "from", 4) ? skip_blanks(at + 4) : at;
    bool linked = take_link(&at);
    *out = (StatedChange){name, {"", 0}, value_at(at)};
    const char *end = skip_blanks(at + out->to.size);
    for (at = end; out->to.size > 0 && take_link(&at); at = end) {
        Span next = value_at(skip_name(at, name));
        if (!is_new_value(next, out->to))
            break;
        out->from = out->from.size || same_word(out->to, "default", 7) ? out->from : out->to;
        out->to = next;
        end = skip_blanks(next.text + next.size);
        linked = true;
    }
    bool stated = linked || (assigns && may_assign);
    return stated && is_new_value(out->to, out->from) && ends_statement(end) ? end : NULL;
}

typedef struct {
    Statement statement;
    const char *sought; // a setting's name, or NULL
    bool alluded;
    // Of the clause that is being read.
    bool in_reason, in_doubt, joined, has_change, has_words, has_action;
    Span last_word;
} WordScan;

static void end_clause(WordScan *scan, bool joins)
{
    bool beside_another = scan->joined || joins;
    scan->statement.more |= !scan->has_change && scan->has_words && (beside_another || scan->has_action);
    *scan = (WordScan){scan->statement, scan->sought, scan->alluded, .joined = joins};
}

static void add_change(WordScan *scan, StatedChange change)
{
    Statement *statement = &scan->statement;
    scan->has_change = true;
    for (int i = 0; i < statement->count; i++) {
        StatedChange *earlier = &statement->changes[i];
        if (same_word(earlier->name, change.name.text, change.name.size)) {
            earlier->to.size *= same_word(earlier->to, change.to.text, change.to.size);
            return;
        }
    }
    if (statement->count < DESCRIPTION_MOST_CHANGES)
        statement->changes[statement->count++] = change;
}

// Returns where to go on.
static const char *scan_word(WordScan *scan, Span word)
{
    const char *end = word.text + word.size;
    bool purpose = scan->has_change && same_word(word, "to", 2);
    scan->in_reason |= purpose || is_among(word, REASONS);
    if (scan->in_reason)
        return end;
    if (is_among(word, JOINERS)) {
        end_clause(scan, true);
        return end;
    }
    StatedChange change;
    bool may_assign = !scan->last_word.size || is_among(scan->last_word, VERBS);
    const char *after = is_name(word) && !scan->in_doubt ? read_change(&change, word, may_assign) : NULL;
    if (after) {
        add_change(scan, change);
        scan->last_word.size = 0;
        return after;
    }
    if (scan->sought) // "warmdown" may well mean WARMDOWN_RATIO
        scan->alluded |= same_word(word, scan->sought, strlen(scan->sought)) ||
                         same_word(word, scan->sought, strcspn(scan->sought, "_"));
    scan->in_doubt |= is_among(word, DOUBTS);
    scan->has_words = true;
    scan->has_action |= is_among(word, VERBS) || is_name(word) || isdigit((unsigned char)*word.text);
    scan->last_word = word;
    return end;
}

static WordScan scan_text(const char *text, const char *sought)
{
    WordScan scan = {.sought = sought};
    for (const char *at = text; *at;) {
        if (is_word_byte(*at)) {
            at = scan_word(&scan, word_at(at));
            continue;
        }
        bool in_number = isdigit((unsigned char)at[1]) && strchr(".,", *at);
        if (*at == '(' || *at == ':')
            scan.last_word.size = 0;
        else if ((*at == '+' || *at == '&') && !scan.in_reason)
            end_clause(&scan, true);
        else if (!in_number && (strchr(",;.)\n", *at) || text_starts_with(at, "\u2014")))
            end_clause(&scan, false);
        at++;
    }
    end_clause(&scan, false);
    return scan;
}

Statement description_read(const char *text)
{
    return scan_text(text, NULL).statement;
}

bool description_alludes_to(const char *text, const char *name)
{
    return scan_text(text, name).alluded;
}
