#include "records/tensorboard.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/store/tfevents.h"
#include "records/curve_file.h"
#include "records/layout.h"
#include "train/curves.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define DERIVED_FILE TFEVENTS_PREFIX "0.journal"

char *tensorboard_path(const char *dir, const char *tag, int experiment)
{
    return experiment < 0 ? xformat("%s/" TENSORBOARD_DIR "/%s", dir, tag)
                          : xformat("%s/" TENSORBOARD_DIR "/%s/exp%d", dir, tag, experiment);
}

// TensorBoard keeps a file open and reads on from where it was, so a file that has only grown keeps its inode and its
// earlier bytes. Two writers at once put the same bytes in the same places.
static int write_derived(const char *folder, const Buffer *records, off_t at, Error *err)
{
    if (dir_make(folder, err) < 0)
        return -1;
    char *path = xformat("%s/" DERIVED_FILE, folder);
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    bool failed = fd < 0 || lseek(fd, at, SEEK_SET) < 0 || fd_write_all(fd, records->data, records->size) < 0 ||
                  ftruncate(fd, at + (off_t)records->size) < 0;
    int status = failed ? fail_errno(err, "cannot write %s", path) : 0;
    if (fd >= 0)
        close(fd);
    free(path);
    return status;
}

static int write_recorded_curve(const Journal *journal, const Experiment *experiment, Error *err)
{
    char *folder = tensorboard_path(journal->dir, journal->tags[experiment->tag].name, experiment->number);
    const TrainingRecord *training = experiment_result(experiment);
    LossCurve curve;
    Buffer records = {0};
    if (training && !path_exists(folder) &&
        loss_curve_load(&curve, journal->dir, experiment->number, &(Error){0}) == 0) {
        TfMoment at = {training->time - training->training_seconds, 0};
        tfevents_start(&records, at);
        for (const LossPoint *point = curve.points; point < curve.points + curve.count; point++) {
            at = (TfMoment){training->time - (1 - point->progress) * training->training_seconds, point->step};
            tfevents_scalar(&records, at, CURVE_LOSS, point->loss);
        }
        if (training->outcome == OUTCOME_OK)
            tfevents_scalar(&records, at, CURVE_SCORE, training->val_bpb);
    }
    int status = records.size ? write_derived(folder, &records, 0, err) : 0;
    buffer_free(&records);
    free(folder);
    return status;
}

static void add_verdict(Buffer *records, const Experiment *experiment, int64_t count)
{
    TfMoment at = {experiment->ended_at, count};
    double score = experiment_score(experiment);
    if (count == 0)
        tfevents_start(records, at);
    if (score > 0)
        tfevents_scalar(records, at, "night/val_bpb", score);
    if (score > 0 && (experiment->status == STATUS_BASELINE || experiment->status == STATUS_KEEP))
        tfevents_scalar(records, at, "night/kept_val_bpb", score);
    char *text = xformat("exp%d, %s: %s", experiment->number, experiment_status_name(experiment->status),
                         experiment->description);
    tfevents_text(records, at, "night/experiments", text);
    free(text);
}

static bool is_as_left(const TensorboardMark *mark, const char *folder)
{
    char *path = xformat("%s/" DERIVED_FILE, folder);
    struct stat info;
    bool same = stat(path, &info) == 0 && info.st_size == mark->bytes;
    free(path);
    return same;
}

int tensorboard_update(TensorboardMark *mark, const Journal *journal, int tag, Error *err)
{
    if (tag_check_name(journal->tags[tag].name, err) < 0)
        return -1;
    char *folder = tensorboard_path(journal->dir, journal->tags[tag].name, -1);
    TensorboardMark next = is_as_left(mark, folder) ? *mark : (TensorboardMark){0};
    Buffer records = {0};
    int status = 0;
    for (; next.rows < journal->row_count && status == 0; next.rows++) {
        const Experiment *experiment = &journal->experiments[journal->rows[next.rows]];
        if (experiment->tag != tag)
            continue;
        add_verdict(&records, experiment, next.verdicts++);
        status = write_recorded_curve(journal, experiment, err);
    }
    if (status == 0 && records.size)
        status = write_derived(folder, &records, next.bytes, err);
    next.bytes += (off_t)records.size;
    if (status == 0)
        *mark = next;
    free(folder);
    buffer_free(&records);
    return status;
}
