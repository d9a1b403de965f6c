#include "records/notebook.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/store/lock.h"
#include "base/text.h"
#include "plan/source.h"
#include "records/layout.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define VERSIONS_DIR ".notebook" // beside it
enum { MOST_VERSIONS = 100, READ_MAX_BYTES = SOURCE_MAX_BYTES };

const char notebook_blank[] = "# Notebook\n\n## Beliefs\n\n## Plan\n";

char *notebook_path(void)
{
    return lab_path(RESULTS_DIR "/" NOTEBOOK_FILE);
}

int notebook_read(char **out, const char *path, Error *err)
{
    if (!path_exists(path)) {
        *out = xstrdup(notebook_blank);
        return 0;
    }
    Buffer bytes = {0};
    int status = file_read(&bytes, path, READ_MAX_BYTES, err);
    if (status >= 0 && source_decode(out, buffer_text(&bytes), bytes.size, err) < 0)
        status = fail_within(err, "%s", path);
    buffer_free(&bytes);
    return status < 0 ? -1 : 0;
}

void notebook_append_bounded(Buffer *out, const char *text)
{
    char *start = xformat("%.*s", NOTEBOOK_MAX_BYTES, text);
    text_append_printable(out, start, true);
    free(start);
    if (strlen(text) > NOTEBOOK_MAX_BYTES)
        buffer_printf(out, "\n[The notebook has %zu bytes, and only the first %d are shown. Shorten it.]\n",
                      strlen(text), NOTEBOOK_MAX_BYTES);
}

Digest notebook_version(const char *text)
{
    Digest version = sha256_of(text, strlen(text));
    version.hex[NOTEBOOK_VERSION_DIGITS] = '\0';
    return version;
}

static int is_version(const struct dirent *entry)
{
    return text_ends_with(entry->d_name, ".md");
}

// Both what is replaced and what replaces it are kept, as an editor may later save an older text over the new one.
static int keep_version(const char *folder, const char *text, Error *err)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_version, alphasort);
    Digest version = notebook_version(text);
    bool is_latest = count > 0 && strstr(entries[count - 1]->d_name, version.hex);
    char *name = xformat("%08ld-%s.md", count > 0 ? strtol(entries[count - 1]->d_name, NULL, 10) % 99999999 + 1 : 1,
                         version.hex);
    int status = is_latest ? 0 : file_place(folder, name, text, 0644, err);
    free(name);
    for (int i = 0; i < count; i++) {
        char *path = xformat("%s/%s", folder, entries[i]->d_name);
        if (status == 0 && i <= count - MOST_VERSIONS)
            unlink(path);
        free(path);
        free(entries[i]);
    }
    free(entries);
    return status;
}

int notebook_change(const char *path, NotebookChange *change, const void *context, Error *err)
{
    char *results = path_parent(path), *folder = xformat("%s/" VERSIONS_DIR, results), *text = NULL;
    char *lock_path = xformat("%s/lock", folder);
    Buffer changed = {0}, printable = {0};
    int lock = dataset_dir_make(folder, err) < 0 ? -1 : lock_open(lock_path, O_RDWR | O_CREAT, 0, err), status = -1;
    if (lock < 0 || notebook_read(&text, path, err) < 0 || change(&changed, text, context, err) < 0)
        goto done;
    text_append_printable(&printable, buffer_text(&changed), true);
    if (printable.size > NOTEBOOK_MAX_BYTES && printable.size >= strlen(text)) {
        error_set(err, "the notebook would have %zu bytes, and the limit is %d; merge or drop what matters least first",
                  printable.size, NOTEBOOK_MAX_BYTES);
        goto done;
    }
    char *target = realpath(path, NULL); // a link of the user's stays a link
    if (keep_version(folder, text, err) == 0 && keep_version(folder, buffer_text(&printable), err) == 0)
        status = file_replace(target ? target : path, buffer_text(&printable), printable.size, 0644, err);
    free(target);
done:
    if (lock >= 0)
        close(lock);
    buffer_free(&printable);
    buffer_free(&changed);
    free(text);
    free(lock_path);
    free(folder);
    free(results);
    return status;
}
