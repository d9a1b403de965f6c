#include "plan/lexeme.h"

#include "base/text.h"

#include <ctype.h>
#include <string.h>

bool lexeme_is(Lexeme lexeme, const char *text)
{
    return lexeme.length == strlen(text) && strncmp(lexeme.at, text, lexeme.length) == 0;
}

bool lexeme_is_one_of(Lexeme lexeme, const char *characters)
{
    return lexeme.length == 1 && strchr(characters, *lexeme.at);
}

static const char *skip_space(const char *at)
{
    for (;;) {
        if (isspace((unsigned char)*at) || *at == '\\')
            at++;
        else if (text_starts_with(at, "//"))
            at += strcspn(at, "\n");
        else if (text_starts_with(at, "/*"))
            at = strstr(at + 2, "*/") ? strstr(at + 2, "*/") + 2 : at + strlen(at);
        else
            return at;
    }
}

Lexeme lexeme_after(Lexeme last)
{
    const char *at = skip_space(last.at + last.length), *end = at;
    if (*at == '"' || *at == '\'') {
        for (end++; *end && *end != *at && *end != '\n'; end++)
            end += *end == '\\' && end[1];
        end += *end == *at;
    } else if (isalnum((unsigned char)*at) || *at == '_' || (*at == '.' && isdigit((unsigned char)at[1]))) {
        for (end++; isalnum((unsigned char)*end) || *end == '_';)
            end++;
    } else if (*at) {
        end += text_starts_with(at, "==") || text_starts_with(at, "->") ? 2 : 1;
    }
    return (Lexeme){at, (size_t)(end - at)};
}

const char *directive_end(const char *at)
{
    for (at += strcspn(at, "\n"); *at && at[-1] == '\\'; at += strcspn(at, "\n"))
        at++;
    return at;
}
