#include "plan/source.h"

#include "base/charset.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

extern const char config_text[], model_text[], preset_original_text[], preset_tuned_text[];
extern const char autotrust_config_text[], autotrust_model_text[], hyra_config_text[], hyra_model_text[];
extern const char best_config_text[], best_model_text[];

Source source_builtin(void)
{
    return (Source){xstrdup(config_text), xstrdup(model_text)};
}

static const char *dsl_text(const char *name, size_t length)
{
    size_t i = 0;
    while (strlen(dsl_files[i][0]) != length || strncmp(dsl_files[i][0], name, length) != 0)
        i++;
    return dsl_files[i][1];
}

char *source_reference(void)
{
    static const char include[] = "#include \"", start[] = "#ifndef OPS_DEFINITIONS\n";
    Buffer out = {0};
    for (const char *line = dsl_text("ops.h", 5); *line; line = strchr(line, '\n') + 1) {
        if (text_starts_with(line, include)) {
            const char *name = line + strlen(include),
                       *part = strstr(dsl_text(name, strcspn(name, "\"")), start) + strlen(start);
            buffer_append(&out, part, (size_t)(strstr(part, "\n#else") - part));
        } else if (!text_starts_with(line, "// clang-format")) {
            buffer_append(&out, line, strcspn(line, "\n") + 1);
        }
    }
    return buffer_take(&out);
}

Source source_copy(const Source *source)
{
    return (Source){xstrdup(source->config), xstrdup(source->model)};
}

void source_free(Source *source)
{
    free(source->config);
    free(source->model);
    *source = (Source){0};
}

int source_decode(char **out, const void *bytes, size_t size, Error *err)
{
    Buffer utf8 = {0}, text = {0};
    int status = charset_read(&utf8, bytes, size, err);
    for (size_t i = 0; i < utf8.size; i++) {
        if (utf8.data[i] != '\r')
            buffer_putc(&text, utf8.data[i]);
        else if (utf8.data[i + 1] != '\n')
            buffer_putc(&text, '\n');
    }
    if (status == 0)
        *out = xstrdup(buffer_text(&text));
    buffer_free(&utf8);
    buffer_free(&text);
    return status;
}

static int load_text(char **out, const char *path, Error *err)
{
    if (!path_exists(path))
        return fail(err, "%s is missing; `autoresearch init` writes it and keeps the other files", path);
    Buffer bytes = {0};
    int status = file_read(&bytes, path, SOURCE_MAX_BYTES, err);
    if (status == 0 && source_decode(out, buffer_text(&bytes), bytes.size, err) < 0)
        status = fail_within(err, "%s", path);
    buffer_free(&bytes);
    return status;
}

static bool holds(const char *dir, const char *name)
{
    char *path = xformat("%s/%s", dir, name);
    bool exists = path_exists(path);
    free(path);
    return exists;
}

static char *lab_above(const char *start)
{
    char *dir = realpath(start, NULL);
    while (dir && !holds(dir, SOURCE_CONFIG_PATH) && !holds(dir, SOURCE_MODEL_PATH)) {
        char *parent = holds(dir, ".git") || strcmp(dir, "/") == 0 ? NULL : path_parent(dir);
        free(dir);
        dir = parent;
    }
    return dir;
}

char *source_lab_root(void)
{
    return lab_above(".");
}

int source_load(Source *out, const char *dir, Error *err)
{
    char *lab = lab_above(dir);
    *out = lab ? (Source){0} : source_builtin();
    if (!lab)
        return 0;
    char *config = xformat("%s/" SOURCE_CONFIG_PATH, lab), *model = xformat("%s/" SOURCE_MODEL_PATH, lab);
    int status = load_text(&out->config, config, err) < 0 ? -1 : load_text(&out->model, model, err);
    if (status < 0)
        source_free(out);
    free(config);
    free(model);
    free(lab);
    return status;
}

// config.h less its settings' values and ranges, or NULL if it cannot be read.
static char *code_of(const Source *source)
{
    Settings settings;
    Error ignored;
    if (source_settings(&settings, source, &ignored) < 0)
        return NULL;
    Buffer code = {0};
    size_t done = 0;
    for (size_t i = 0; i < settings.count; i++) {
        const Setting *setting = &settings.items[i];
        buffer_append(&code, source->config + done, setting->value_at - done);
        done = setting->value_at + strlen(setting->value);
        done += strspn(source->config + done, " \t");
        if (setting->range_at) {
            buffer_append(&code, source->config + done, setting->range_at - done);
            done = setting->range_at + strcspn(source->config + setting->range_at, "\r\n");
        }
    }
    buffer_puts(&code, source->config + done);
    settings_free(&settings);
    return buffer_take(&code);
}

bool source_same_code(const Source *a, const Source *b)
{
    char *first = code_of(a), *second = code_of(b);
    bool same = first && second && strcmp(first, second) == 0 && strcmp(a->model, b->model) == 0;
    free(first);
    free(second);
    return same;
}

int source_set_whole(Source *source, const char *name, int value, Error *err)
{
    char *text = xformat("%d", value);
    int status = source_set(source, name, text, err);
    free(text);
    return status;
}

int source_assign(Source *source, const char *assignment, Error *err)
{
    const char *equals = strchr(assignment, '=');
    if (!equals)
        return fail(err, "'%s' is not NAME=VALUE, such as DEPTH=6", assignment);
    char *name = xformat("%.*s", (int)strcspn(assignment, "= \t"), assignment);
    int status = source_set(source, name, equals + 1, err);
    free(name);
    return status;
}

static int restore_builtin_values(Source *source, Error *err)
{
    Source builtin = source_builtin();
    Settings defaults = {0}, present = {0};
    int status = source_settings(&defaults, &builtin, err) < 0 ? -1 : source_settings(&present, source, err);
    for (size_t i = 0; i < defaults.count && status == 0; i++) {
        const Setting *wanted = &defaults.items[i], *found = settings_find(&present, wanted->name);
        if (found && strcmp(found->value, wanted->value) != 0)
            status = source_set(source, wanted->name, wanted->value, err);
    }
    settings_free(&defaults);
    settings_free(&present);
    source_free(&builtin);
    return status;
}

static const struct {
    const char *name, *config, *model;
} recipes[] = {{"autotrust", autotrust_config_text, autotrust_model_text},
               {"best", best_config_text, best_model_text},
               {"hyra", hyra_config_text, hyra_model_text}};

static bool same_first_line(const char *text, const char *recipe)
{
    return strncmp(text, recipe, strcspn(recipe, "\n")) == 0;
}

// The first line of each of a recipe's files names it, and outlasts experiments. Returns its index, or -1.
static int find_recipe_of(const Source *source)
{
    for (size_t i = 0; i < COUNT_OF(recipes); i++)
        if (same_first_line(source->config, recipes[i].config) || same_first_line(source->model, recipes[i].model))
            return (int)i;
    return -1;
}

Source source_origin(const Source *source)
{
    int recipe = find_recipe_of(source);
    return recipe < 0 ? source_builtin() : (Source){xstrdup(recipes[recipe].config), xstrdup(recipes[recipe].model)};
}

static void replace_source(Source *source, const char *config, const char *model)
{
    source_free(source);
    *source = (Source){xstrdup(config), xstrdup(model)};
}

int source_apply_preset(Source *source, const char *name, Error *err)
{
    for (size_t i = 0; i < COUNT_OF(recipes); i++) {
        if (strcmp(recipes[i].name, name) == 0) {
            replace_source(source, recipes[i].config, recipes[i].model);
            return 0;
        }
    }
    static const struct {
        const char *name, *text;
    } presets[] = {{"basic", ""}, {"original", preset_original_text}, {"tuned", preset_tuned_text}};
    size_t which = 0;
    while (which < COUNT_OF(presets) && strcmp(presets[which].name, name) != 0)
        which++;
    if (which == COUNT_OF(presets))
        return fail(err, "there is no preset '%s'; use one of " PRESET_NAMES, name);

    if (find_recipe_of(source) >= 0)
        replace_source(source, config_text, model_text);
    char *lines = xstrdup(presets[which].text), *rest = lines;
    int status = restore_builtin_values(source, err);
    for (const char *line; status == 0 && (line = strsep(&rest, "\n"));)
        if (line[0] && line[0] != '#')
            status = source_assign(source, line, err);
    free(lines);
    return status < 0 ? fail_within(err, "preset %s", name) : 0;
}
