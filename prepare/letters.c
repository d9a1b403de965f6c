#include "prepare/letters.h"

#include "base/text.h"
#include "data/unicode_table.h"

#include <locale.h>
#include <string.h>
#include <wctype.h>

enum { FIRST_IDEOGRAPHIC = 0x3000, CODES = 1 << 16 };

static uint16_t spell(uint32_t code)
{
    return (uint16_t)(code < 0x80 || code >= FIRST_IDEOGRAPHIC ? code : 0x80 | (code & 0x7f));
}

int letters_fill(Letters *out, Error *err)
{
    locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    if (!unicode)
        return fail_errno(err, "cannot load the locale C.UTF-8, which tells upper case from lower");
    memset(out, 0, sizeof *out);
    const CodeRange *const tables[] = {unicode_letters, unicode_numbers};
    for (size_t i = 0; i < 2; i++)
        for (const CodeRange *range = tables[i]; range->last; range++)
            for (uint32_t code = range->first; code <= range->last && code < CODES; code++)
                out->spellings[code] = spell(towlower_l(towupper_l(code, unicode), unicode));
    freelocale(unicode);
    return 0;
}

void letters_of(Buffer *out, const Letters *letters, const char *text, size_t size)
{
    buffer_resize(out, 0);
    char *room = buffer_reserve(out, size + sizeof(uint16_t));
    size_t count = 0;
    for (size_t at = 0; at < size;) {
        uint32_t code = (unsigned char)text[at];
        int length = code < 0x80 ? 1 : utf8_decode(&code, text + at, size - at);
        uint16_t spelling = length == 0 ? 0 : code < CODES ? letters->spellings[code] : (uint16_t)code;
        memcpy(room + count, &spelling, sizeof spelling);
        count += (size_t)(spelling > 0) + (spelling > 0xff);
        at += length ? (size_t)length : 1;
    }
    for (size_t at = count ? size : 0; at < size; at++)
        if ((unsigned char)text[at] > ' ')
            room[count++] = text[at];
    buffer_resize(out, count);
}
