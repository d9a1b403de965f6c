#include "train/ranks/rank.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/sha256.h"
#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#define LOOPBACK "127.0.0.1"
enum { FIRST_PORT = 29600, PORT_CHOICES = 1000 }; // below the ports that Linux gives to outgoing connections

// The variables that one launcher sets.
typedef struct {
    const char *size, *rank, *local_rank;
    const char *local_size; // or NULL
    const char *job[2];
    int port_offset; // from MASTER_PORT
} Convention;

static const Convention conventions[] = {
    {"AUTORESEARCH_WORLD_SIZE",
     "AUTORESEARCH_RANK",
     "AUTORESEARCH_RANK",
     "AUTORESEARCH_WORLD_SIZE",
     {"AUTORESEARCH_JOB"},
     0},
    // torchrun's own store listens on MASTER_PORT.
    {"WORLD_SIZE", "RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE", {"TORCHELASTIC_RUN_ID"}, 1},
    {"OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     {"PMIX_NAMESPACE"},
     0},
    // MPICH and Intel MPI
    {"PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", {"SLURM_JOB_ID"}, 0},
    // SLURM_NTASKS would not do: a batch script has it too, and runs once.
    {"SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID", NULL, {"SLURM_JOB_ID", "SLURM_STEP_ID"}, 0},
};

static const char *text_or_empty(const char *name)
{
    const char *text = name ? env_text(name) : NULL;
    return text ? text : "";
}

static int read_number(int *out, const char *name, int low, int high, Error *err)
{
    int64_t value = 0;
    if (!text_to_int(&value, text_or_empty(name)) || value < low || value > high)
        return fail(err, "%s is '%s'; it must be a whole number from %d to %d", name, text_or_empty(name), low, high);
    *out = (int)value;
    return 0;
}

// "gpu[03-05,09],head" starts with gpu03.
static void first_slurm_host(RankInfo *self, const char *list)
{
    Buffer host = {0};
    for (const char *at = list; *at && *at != ',';) {
        if (*at == '[') {
            buffer_append(&host, at + 1, strspn(at + 1, "0123456789"));
            at += strcspn(at, "]");
            at += *at != '\0';
        } else {
            buffer_putc(&host, *at++);
        }
    }
    snprintf(self->host, sizeof self->host, "%s", buffer_text(&host));
    buffer_free(&host);
}

static int read_host(RankInfo *self, const Convention *names, Error *err)
{
    bool one_machine = names->local_size ? strcmp(text_or_empty(names->local_size), text_or_empty(names->size)) == 0
                                         : strcmp(text_or_empty("SLURM_STEP_NUM_NODES"), "1") == 0;
    const char *nodes = env_text("SLURM_STEP_NODELIST");
    if (one_machine || env_text("MASTER_ADDR"))
        snprintf(self->host, sizeof self->host, "%s", one_machine ? LOOPBACK : env_text("MASTER_ADDR"));
    else if (nodes && !names->local_size)
        first_slurm_host(self, nodes);
    else
        return fail(err,
                    "the job has %d ranks on several machines; set MASTER_ADDR to the host of rank 0 in all of them",
                    self->size);
    return 0;
}

static int read_port(RankInfo *self, const Convention *names, Error *err)
{
    if (env_text("AUTORESEARCH_PORT"))
        return read_number(&self->port, "AUTORESEARCH_PORT", 1, 65535, err);
    if (!env_text("MASTER_PORT")) {
        Digest digest = sha256_of(self->job, strlen(self->job));
        self->port = FIRST_PORT + (int)(strtoull(digest.hex + 56, NULL, 16) % PORT_CHOICES);
        return 0;
    }
    int status = read_number(&self->port, "MASTER_PORT", 1, 65535 - names->port_offset, err);
    self->port += names->port_offset;
    return status;
}

static int read_rank(RankInfo *self, const Convention *names, Error *err)
{
    if (read_number(&self->size, names->size, 1, MAX_RANKS, err) < 0)
        return -1;
    if (self->size == 1)
        return 0;
    if (read_number(&self->rank, names->rank, 0, self->size - 1, err) < 0 ||
        read_number(&self->local_rank, names->local_rank, 0, self->size - 1, err) < 0)
        return -1;
    const char *step = text_or_empty(names->job[1]);
    snprintf(self->job, sizeof self->job, "%s%s%s", text_or_empty(names->job[0]), *step ? "." : "", step);
    return read_host(self, names, err) < 0 ? -1 : read_port(self, names, err);
}

int rank_from_environment(RankInfo *out, Error *err)
{
    *out = (RankInfo){.size = 1};
    for (const Convention *names = conventions; names < conventions + COUNT_OF(conventions); names++)
        if (env_text(names->size) && env_text(names->rank) && env_text(names->local_rank))
            return read_rank(out, names, err);
    return 0;
}

int rank_for_launcher(RankInfo *out, int size, Error *err)
{
    unsigned char secret[32];
    if (getrandom(secret, sizeof secret, 0) != sizeof secret)
        return fail_errno(err, "cannot get random bytes");
    *out = (RankInfo){.size = size, .host = LOOPBACK};
    Digest digest = sha256_of(secret, sizeof secret);
    snprintf(out->job, sizeof out->job, "%s", digest.hex);
    return 0;
}

Words rank_environment(const RankInfo *leader, int rank)
{
    Words env = {0};
    words_addf(&env, "AUTORESEARCH_WORLD_SIZE=%d", leader->size);
    words_addf(&env, "AUTORESEARCH_RANK=%d", rank);
    words_addf(&env, "AUTORESEARCH_PORT=%d", leader->port);
    words_addf(&env, "AUTORESEARCH_JOB=%s", leader->job);
    return env;
}
