#include "agent/loop/patience.h"

enum { CALM_SECONDS = 30 };

bool patience_note(Patience *patience, double now)
{
    bool begins = !patience_saw_fault_since(patience, now - CALM_SECONDS);
    if (begins)
        patience->first_seen = now;
    patience->last_seen = now;
    return begins;
}

bool patience_is_spent(const Patience *patience)
{
    return patience->last_seen - patience->first_seen > 60 * PATIENCE_MINUTES;
}

bool patience_saw_fault_since(const Patience *patience, double time)
{
    return patience->last_seen > 0 && patience->last_seen >= time;
}
