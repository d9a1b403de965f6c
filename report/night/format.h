// Figures and other people's text, as reports show them. An unknown figure is NAN, and is shown as "-".
#pragma once

#include "base/buffer.h"

// Short text that is returned by value: format_score(x).text lasts until the end of the statement.
typedef struct {
    char text[48];
} Figure;

Figure format_fixed(double value, int decimals, const char *unit); // "39.8%"
Figure format_score(double val_bpb);                               // "0.969686"
Figure format_change(double difference);                           // "-0.011859"
Figure format_count(double count);                                 // "953", "67.6k", "1.62M"
Figure format_duration(double seconds);                            // "4.2 s", "5 min 20 s", "7 h 12 min"
Figure format_memory(double gigabytes);                            // "44.0 GB", "62 MB"
Figure format_dollars(double dollars);                             // "$3.20"
Figure format_time(double since_1970, const char *pattern);        // local time, as strftime writes it

// The terminal cells that valid UTF-8 takes.
int text_cells(const char *text);
// How many of the first `size` bytes fit in `cells`, in whole characters.
size_t text_bytes_fitting(const char *text, size_t size, int cells);
// Appends text as printable UTF-8 of at most `cells` cells, ending in "..." if it was cut. Returns the cells taken.
int text_append_fitted(Buffer *out, const char *text, int cells);
// Appends text that stays text in HTML and XML, between tags or in a quoted attribute. Line breaks are kept.
void markup_append(Buffer *out, const char *text);
