#include "prepare/hub/url.h"

#include "base/file.h"
#include "base/memory.h"

#include <ctype.h>
#include <curl/curl.h>
#include <string.h>
#include <strings.h>

char *hub_endpoint(void)
{
    const char *chosen = env_text("HF_ENDPOINT");
    char *endpoint = xstrdup(chosen ? chosen : "https://huggingface.co");
    for (size_t length = strlen(endpoint); length && endpoint[length - 1] == '/';)
        endpoint[--length] = '\0';
    return endpoint;
}

char *url_resolve(const char *base, const char *reference)
{
    CURLU *parts = curl_url();
    char *joined = NULL, *copy = NULL;
    if (!curl_url_set(parts, CURLUPART_URL, base, 0) && !curl_url_set(parts, CURLUPART_URL, reference, 0) &&
        !curl_url_get(parts, CURLUPART_URL, &joined, 0))
        copy = xstrdup(joined);
    curl_free(joined);
    curl_url_cleanup(parts);
    return copy;
}

bool url_same_origin(const char *a, const char *b)
{
    static const CURLUPart compared[] = {CURLUPART_SCHEME, CURLUPART_HOST, CURLUPART_PORT};
    CURLU *first = curl_url(), *second = curl_url();
    bool same = !curl_url_set(first, CURLUPART_URL, a, 0) && !curl_url_set(second, CURLUPART_URL, b, 0);
    for (size_t i = 0; i < COUNT_OF(compared) && same; i++) {
        char *one = NULL, *other = NULL;
        same = !curl_url_get(first, compared[i], &one, CURLU_DEFAULT_PORT) &&
               !curl_url_get(second, compared[i], &other, CURLU_DEFAULT_PORT) && strcasecmp(one, other) == 0;
        curl_free(one);
        curl_free(other);
    }
    curl_url_cleanup(first);
    curl_url_cleanup(second);
    return same;
}

void url_append_escaped(Buffer *out, const char *text, bool keep_slashes)
{
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if ((*at < 0x80 && isalnum(*at)) || strchr("-._~", *at) || (*at == '/' && keep_slashes))
            buffer_putc(out, (char)*at);
        else
            buffer_printf(out, "%%%02X", *at);
    }
}
