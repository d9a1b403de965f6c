#include "base/memory.h"
#include "base/text.h"
#include "prepare/arrow/arrow.h"
#include "prepare/readers/archive.h"
#include "prepare/readers/kind.h"

#include <stdlib.h>
#include <string.h>

enum { HEAD_BYTES = 64 << 10, MANY_SOURCES = 20 };

typedef enum {
    KIND_TABLE,
    KIND_TEXT,
    KIND_UNREADABLE, // as it is: an archive, a database or a pointer
    KIND_BINARY,     // of no known form, so it may be the data
    KIND_SOURCE,
    KIND_PAGE,
    KIND_DESCRIPTION,
    KIND_ASSET,
    KIND_COUNT,
} FileKind;

typedef struct {
    FileKind kind;
    int64_t size; // for a pointer, of the file that it stands for
    bool is_pointer, is_archive;
    bool is_card; // a hub's README, which starts with YAML
} Glance;

typedef struct {
    InputFiles inputs;
    const ReadOptions *options;
    Glance *glances;
} Folders;

typedef struct {
    int64_t files[KIND_COUNT], bytes[KIND_COUNT];
    const char *largest[KIND_COUNT];
    bool has_hub_metadata;
} FolderCensus;

static FileKind kind_of_opened(const char *path, TextStream *stream, const ReadOptions *options)
{
    Error ignored; // reading the file reports it
    bool binary = false, is_table = format_of_name(path) != FORMAT_TEXT;
    if (content_is_archive(&stream->raw) || content_check_readable(&stream->raw, &ignored) < 0)
        return name_is_asset(path) ? KIND_ASSET : KIND_UNREADABLE;
    if (content_is_parquet(&stream->raw) || arrow_has_magic(stream->raw.data, stream->raw.size))
        return KIND_TABLE;
    bool is_program = strncmp(stream->raw.data, "\177ELF", 4) == 0;
    int status = content_start_text(&binary, stream, &ignored);
    if ((binary || status < 0) && (is_program || name_is_asset(path)))
        return KIND_ASSET;
    if (binary) // under such a name it may be UTF-16 without a mark, and reading it says so
        return is_table ? KIND_TABLE : name_has_ending(path, "txt md ") ? KIND_TEXT : KIND_BINARY;
    if (name_is_source(path) || strncmp(buffer_text(&stream->text), "#!/", 3) == 0)
        return KIND_SOURCE;
    Content content = status == 0 ? content_of(stream, options->column) : CONTENT_TEXT;
    if ((content == CONTENT_JSON_OTHER && !name_has_ending(path, "jsonl ndjson ")) || name_has_ending(path, "svg "))
        return KIND_DESCRIPTION;
    return is_table || content != CONTENT_TEXT ? KIND_TABLE : name_is_page(path) ? KIND_PAGE : KIND_TEXT;
}

static int glance_at(void *context, size_t index, int worker, Error *err)
{
    (void)worker;
    const Folders *folders = context;
    const InputFile *input = &folders->inputs.items[index];
    Glance *glance = &folders->glances[index];
    *glance = (Glance){.kind = KIND_TEXT, .size = input->size};
    if (!input->folder && input->size == 0) // a pipe can be read only once
        return 0;
    TextStream stream;
    if (text_stream_open(&stream, input, folders->options->encoding, HEAD_BYTES, NULL, err) == 0) {
        glance->is_pointer = is_lfs_pointer(stream.raw.data, stream.raw.size);
        glance->is_archive = content_is_archive(&stream.raw);
        glance->is_card = text_ends_with(input->path, "/README.md") && text_starts_with(stream.raw.data, "---");
        glance->size = glance->is_pointer ? lfs_pointer_size(stream.raw.data) : input->size;
        glance->kind = kind_of_opened(input->path, &stream, folders->options);
    }
    text_stream_close(&stream);
    if (name_describes_data(input->path) && glance->kind != KIND_ASSET)
        glance->kind = KIND_DESCRIPTION;
    return 0;
}

static FolderCensus take_census(const Folders *folders, size_t first, size_t end)
{
    FolderCensus census = {0};
    int64_t most[KIND_COUNT] = {0};
    for (size_t i = first; i < end; i++) {
        Glance glance = folders->glances[i];
        const char *path = folders->inputs.items[i].path;
        census.files[glance.kind]++;
        census.bytes[glance.kind] += glance.size;
        census.has_hub_metadata |= glance.is_card || name_is_hub_metadata(path);
        if (!census.largest[glance.kind] || glance.size > most[glance.kind]) {
            census.largest[glance.kind] = path;
            most[glance.kind] = glance.size;
        }
    }
    return census;
}

static int64_t of_data(const int64_t counts[KIND_COUNT])
{
    return counts[KIND_TABLE] + counts[KIND_TEXT] + counts[KIND_UNREADABLE] + counts[KIND_BINARY];
}

// Code and pages outweigh the data, or far outnumber it. A dataset's loading script alone makes no tree.
static bool is_tree(const FolderCensus *census)
{
    int64_t files = census->files[KIND_SOURCE] + census->files[KIND_PAGE], data_files = of_data(census->files);
    int64_t bytes = census->bytes[KIND_SOURCE] + census->bytes[KIND_PAGE], data_bytes = of_data(census->bytes);
    if (files == 0 || (files < MANY_SOURCES && (census->has_hub_metadata || (files == 1 && data_files))))
        return false;
    return bytes >= data_bytes || (files > 2 * data_files && (files >= MANY_SOURCES || 20 * bytes >= data_bytes));
}

static int check_dataset(const FolderCensus *census, bool all_as_text, Error *err)
{
    int64_t readable = census->bytes[KIND_TABLE] + census->bytes[KIND_TEXT] + census->bytes[KIND_PAGE];
    int64_t data_files = of_data(census->files) + census->files[KIND_PAGE];
    if (census->files[KIND_UNREADABLE])
        return 0; // reading it says what to do
    if (census->bytes[KIND_BINARY] > readable)
        return fail(err,
                    "%s: it is binary, and most of its folder's data is; write the text as Parquet, JSON Lines, CSV or "
                    "plain text, or choose the files to read with --include or --exclude",
                    census->largest[KIND_BINARY]);
    if (all_as_text)
        return 0;
    if (data_files == 0 && census->files[KIND_DESCRIPTION])
        return fail(
            err,
            "%s: its folder has no data files, only metadata such as this; were the data files downloaded? "
            "--format text reads every file as text, --column names the text of JSON files, and --from FILE reads one",
            census->largest[KIND_DESCRIPTION]);
    if (census->files[KIND_SOURCE] > 2 && census->files[KIND_SOURCE] > data_files)
        return fail(err, "%s: its folder has both code, such as this, and data; choose with --include or --exclude",
                    census->largest[KIND_SOURCE]);
    return 0;
}

static FileRole role_in_tree(Glance glance, const char *path)
{
    if (glance.kind == KIND_ASSET || glance.kind == KIND_BINARY)
        return ROLE_BINARY;
    if (glance.kind == KIND_UNREADABLE)
        return glance.is_pointer ? ROLE_DATA : ROLE_BINARY;
    return name_is_hub_metadata(path) ? ROLE_DESCRIPTION : ROLE_IN_TREE;
}

static FileRole role_in_dataset(FileKind kind, const FolderCensus *census, bool all_as_text)
{
    if (kind == KIND_ASSET || kind == KIND_BINARY)
        return ROLE_BINARY;
    bool beside_data = kind == KIND_DESCRIPTION || kind == KIND_SOURCE ||
                       (kind == KIND_PAGE && census->bytes[KIND_TABLE] > census->bytes[KIND_PAGE]);
    return beside_data && !all_as_text ? ROLE_DESCRIPTION : ROLE_DATA;
}

static bool is_of_split(const Folders *folders, size_t index, NamedSplit split)
{
    return split_of_name(&folders->inputs.items[index], folders->glances[index].kind != KIND_TEXT) == split;
}

static void leave_out_test_splits(FileRole *roles, const Folders *folders, size_t first, size_t end)
{
    bool has_training = false;
    for (size_t i = first; i < end; i++)
        has_training |= roles[i] == ROLE_DATA && is_of_split(folders, i, NAMED_TRAINING);
    for (size_t i = first; i < end && has_training; i++)
        if (roles[i] == ROLE_DATA && is_of_split(folders, i, NAMED_TEST))
            roles[i] = ROLE_TEST_SPLIT;
}

static int choose_in_folder(FileRole *roles, const Folders *folders, size_t first, size_t end, Error *err)
{
    FolderCensus census = take_census(folders, first, end);
    bool tree = is_tree(&census), all_as_text = folders->options->format == FORMAT_TEXT;
    for (size_t i = first; i < end; i++)
        roles[i] = tree ? role_in_tree(folders->glances[i], folders->inputs.items[i].path)
                        : role_in_dataset(folders->glances[i].kind, &census, all_as_text);
    leave_out_test_splits(roles, folders, first, end);
    return tree ? 0 : check_dataset(&census, all_as_text, err);
}

int folders_choose_roles(FileRole *roles, InputFiles inputs, const ReadOptions *options, int threads, Error *err)
{
    Folders folders = {inputs, options, xcalloc(inputs.count, sizeof *folders.glances)};
    int status = parallel_for(inputs.count, threads, glance_at, &folders, err);
    for (size_t first = 0, end = 0; first < inputs.count && status == 0; first = end) {
        while (end < inputs.count && inputs.items[end].folder == inputs.items[first].folder)
            roles[end++] = ROLE_DATA;
        if (inputs.items[first].folder)
            status = choose_in_folder(roles, &folders, first, end, err);
    }
    for (size_t i = 0; i < inputs.count && status == 0; i++)
        if (roles[i] == ROLE_DATA && folders.glances[i].is_archive)
            roles[i] = ROLE_ARCHIVE;
    free(folders.glances);
    return status;
}
