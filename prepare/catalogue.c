#include "prepare/catalogue.h"

#include "data/dataset.h"

#include <string.h>

#define PARQUET_FILES(repository, branch, path, text) \
    .repo = (repository), .revision = (branch), .folder = (path), .column = (text)

const CatalogueEntry catalogue[] = {
    {DEFAULT_DATASET, "the original's web text, token for token",
     PARQUET_FILES("karpathy/climbmix-400b-shuffle", "main", "", "text"), .val_file = "shard_06542.parquet",
     .heldout_file = "shard_06541.parquet"},
    {"fineweb-edu", "educational web pages", PARQUET_FILES("HuggingFaceFW/fineweb-edu", "main", "sample/10BT", "text")},
    {"fineweb-edu-high", "those of them with an int_score of 4 or more",
     PARQUET_FILES("HuggingFaceFW/fineweb-edu", "main", "sample/10BT", "text"), .filter = {"int_score", 4}},
    {"fineweb", "web pages", PARQUET_FILES("HuggingFaceFW/fineweb", "main", "sample/10BT", "text")},
    {"cosmopedia-v2", "synthetic textbooks and stories",
     PARQUET_FILES("HuggingFaceTB/smollm-corpus", "main", "cosmopedia-v2", "text")},
    {"slimpajama", "a 6B-token sample of SlimPajama",
     PARQUET_FILES("DKYoon/SlimPajama-6B", CONVERTED_REVISION, "default/train", "text")},
    {"slimpajama-627b", "web pages, books, papers and code",
     PARQUET_FILES("gmongaras/SlimPajama-627B_Reupload", CONVERTED_REVISION, "default/train", "text")},
    {"github-code-python", "Python files from GitHub",
     PARQUET_FILES("codeparrot/github-code-clean", CONVERTED_REVISION, "Python-all/partial-train", "code")},
    {"pubmed-abstract", "abstracts of biomedical papers",
     PARQUET_FILES("uiyunkim-hub/pubmed-abstract", CONVERTED_REVISION, "default/train", "abstract")},
    {.name = SAMPLE_DATASET, .about = "40 MB of dictionary entries (GCIDE), for a first try"},
    {0},
};

const CatalogueEntry *catalogue_find(const char *name)
{
    for (const CatalogueEntry *entry = catalogue; entry->name; entry++)
        if (strcmp(entry->name, name) == 0)
            return entry;
    return NULL;
}
