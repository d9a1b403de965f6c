// Which key a host gets. A key goes only to a host that its form, the environment or `key set` ties it to.
#include "llm/service.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

// The vendor whose host this is, regional ones included, or NULL.
static const char *vendor_of(const HttpHost *host)
{
    static const char *const vendors[] = {ANTHROPIC_HOST, OPENAI_HOST, OPENROUTER_HOST};
    for (size_t i = 0; i < COUNT_OF(vendors); i++) {
        size_t size = strlen(host->name), tail = strlen(vendors[i]);
        if (text_ends_with(host->name, vendors[i]) && (size == tail || host->name[size - tail - 1] == '.'))
            return vendors[i];
    }
    return NULL;
}

static bool is_same_server(const char *url, const HttpHost *host)
{
    HttpHost other;
    return url && http_host(&other, url, &(Error){0}) == 0 && strcmp(other.name, host->name) == 0 &&
           other.port == host->port;
}

// `stored`: it is the service's key in the file, not its variable.
static bool is_meant_for_host(const Llm *llm, const char *key, bool stored)
{
    const char *issuer = key_issuer(key), *vendor = vendor_of(&llm->host), *url = env_text(llm_url_variable(llm));
    bool claude = llm->service == &anthropic_service;
    if (issuer && vendor)
        return strcmp(issuer, vendor) == 0;
    // Ollama needs no key, so a vendor's key in the environment is there for other programs.
    if (llm->host.loopback && !claude && env_text("OLLAMA_MODEL"))
        return !issuer && !stored && is_same_server(url, &llm->host);
    // The service's two variables belong together. A vendor's stored key was never pointed at that address, but
    // ANTHROPIC_BASE_URL on this machine says where Anthropic is: behind the user's own proxy.
    if (is_same_server(url, &llm->host))
        return !stored || !issuer || (claude && llm->host.loopback && strcmp(issuer, ANTHROPIC_HOST) == 0);
    if (issuer)
        return false;
    return stored ? vendor && strcmp(vendor, claude ? ANTHROPIC_HOST : OPENAI_HOST) == 0 : !url;
}

int llm_choose_key(Llm *llm, Error *err)
{
    enum { GIVEN, FOR_HOST, FOR_SERVICE, PLACES };
    const char *service = llm->service->name;
    char *slot = key_slot(&llm->host);
    int status = 0;
    for (int place = GIVEN; status == 0 && place < PLACES && !llm->key; place++) {
        char *key = NULL;
        status = place == GIVEN ? key_find_given(&key, service, err)
                                : key_find_stored(&key, place == FOR_HOST ? slot : service, err);
        llm->foreign_key |= key != NULL;
        if (key && (place == FOR_HOST || is_meant_for_host(llm, key, place == FOR_SERVICE)))
            llm->key = key;
        else
            free(key);
    }
    free(slot);
    llm->foreign_key &= !llm->key;

    if (status == 0 && !llm->key && vendor_of(&llm->host))
        return fail(err,
                    "%s needs a key%s: set %s or run `autoresearch key set --llm %s`; for another server, give "
                    "--base-url",
                    llm->host.name, llm->foreign_key ? ", and the one at hand is meant for another host" : "",
                    key_variable(service), service);
    return status;
}

char *llm_key_assignment(const Llm *llm)
{
    return llm->key ? xformat("%s=%s", key_variable(llm->service->name), llm->key) : NULL;
}
