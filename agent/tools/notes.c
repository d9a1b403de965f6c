#include "agent/tools/answer.h"
#include "base/memory.h"
#include "records/notebook.h"

#include <stdlib.h>
#include <string.h>

// The start of the next heading of the first or second level at or after `line`, or the text's end.
static const char *next_heading(const char *line)
{
    while (*line && strncmp(line, "## ", 3) != 0 && strncmp(line, "# ", 2) != 0) {
        line += strcspn(line, "\n");
        line += *line == '\n';
    }
    return line;
}

static bool is_named(const char *heading, const char *name)
{
    heading += strspn(heading, "# ");
    return strncasecmp(heading, name, strlen(name)) == 0 &&
           strchr("\n", heading[strlen(name) + strspn(heading + strlen(name), " ")]);
}

static void add_paragraph(Buffer *out, const char *text, const char *section, const char *paragraph)
{
    const char *heading = next_heading(text);
    while (*heading && !is_named(heading, section))
        heading = next_heading(heading + strcspn(heading, "\n"));
    const char *rest = next_heading(heading + strcspn(heading, "\n")), *end = rest;
    while (end > text && end[-1] == '\n')
        end--;
    buffer_append(out, text, (size_t)(end - text));
    if (!*heading)
        buffer_printf(out, "%s## %s", end > text ? "\n\n" : "", section);
    buffer_printf(out, "\n\n%s\n%s%s", paragraph, *rest ? "\n" : "", rest);
}

static int apply(Buffer *out, const char *text, const void *context, Error *err)
{
    const NotesEdit *edit = context;
    if (edit->whole) {
        Digest version = notebook_version(text);
        if (!edit->version || strcmp(edit->version, version.hex) != 0)
            return fail(err, "%s; read it again, and give the version that comes with it",
                        edit->version ? "the notebook has changed since it was read"
                                      : "to replace the whole notebook, its version is needed");
        buffer_puts(out, edit->whole);
    } else if (edit->find) {
        const char *at = *edit->find ? strstr(text, edit->find) : NULL;
        if (!at || strstr(at + 1, edit->find))
            return fail(err, "the text to replace %s in the notebook: '%.120s'",
                        at ? "occurs more than once" : "does not occur", edit->find);
        buffer_printf(out, "%.*s%s%s", (int)(at - text), text, edit->replace, at + strlen(edit->find));
    } else {
        // Asking again after a kill must not write it twice.
        char *whole_lines = xformat("\n\n%s\n", edit->add);
        if (strstr(text, whole_lines))
            buffer_puts(out, text);
        else
            add_paragraph(out, text, edit->section ? edit->section : "Beliefs", edit->add);
        free(whole_lines);
    }
    return 0;
}

int tool_notes(Answer *out, NotesEdit edit, Error *err)
{
    answer_begin(out);
    int edits = !!edit.add + !!edit.find + !!edit.whole;
    if (edits > 1)
        return fail(err, "add to the notebook, replace a part of it, or replace all of it, but only one at a time");
    if (!edit.find != !edit.replace)
        return fail(err, "the text to find and the text to replace it with go together; the second may be empty");
    if ((edit.add && !*edit.add) || (edit.section && (!*edit.section || strchr(edit.section, '\n'))))
        return fail(err, "a note needs some text, and a section a name of one line");
    char *path = notebook_path(), *text = NULL;
    int status = edits && notebook_change(path, apply, &edit, err) < 0 ? -1 : notebook_read(&text, path, err);
    if (status == 0) {
        notebook_append_bounded(&out->text, text);
        cJSON_AddStringToObject(out->json, "text", buffer_text(&out->text));
        buffer_puts(&out->text, "\n---\n");
        answer_text(out, "path", path);
        answer_text(out, "version", notebook_version(text).hex);
        answer_number(out, "bytes", "%.0f", (double)strlen(text));
        answer_number(out, "max_bytes", "%.0f", NOTEBOOK_MAX_BYTES);
    }
    free(text);
    free(path);
    return answer_end(out, status);
}
