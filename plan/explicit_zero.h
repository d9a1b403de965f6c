// C gives a member that is left out the same value as one that is written as 0. A Term's scale must tell the two apart,
// so the source is compiled with each scale that it writes wrapped in WRITTEN() of dsl/written.h, which turns 0 into
// -0.0. No comparison or sum can see that, and the runtime reads the sign.
#pragma once

// The text with those wrappers, on the same lines. The caller frees it.
char *explicit_zero_mark(const char *text);
