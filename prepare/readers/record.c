#include "prepare/readers/readers.h"

#include "prepare/readers/markers.h"

static int add_document(Reading *reading, const char *text, size_t size, Error *err)
{
    if (!reading->options->published || !reading->survey.values)
        survey_add(&reading->survey, text, size);
    return sink_add(&reading->sink, text, size, err);
}

int reading_add(Reading *reading, const char *text, size_t size, Error *err)
{
    size_t at = 0;
    for (Marker marker; !reading->keeps_markers && at < size && marker_find(&marker, text + at, size - at, size - at);
         at += marker.end)
        if (marker.start && add_document(reading, text + at, marker.start, err) < 0)
            return -1;
    return at && at == size ? 0 : add_document(reading, text + at, size - at, err);
}
