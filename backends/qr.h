// The arguments of the qr kernel.
#pragma once

enum { QR_MAX_SIDE = 4096 };

// Replaces each matrix A by the orthonormal Q of A = Q R, where R is upper triangular with no negative value on its
// diagonal. Householder's reflections keep Q orthonormal whatever A's rank is, and make the identity of zeros.
typedef struct {
    int side, stride, batch;
    float *a;          // [batch, stride, stride], of which [side, side] is read and written
    float *scratch;    // as large
    const float *when; // or NULL. If this value is 0, nothing is done.
} QrArgs;

// What is left of a column counts as zero if no value in it reaches this.
#define QR_NEGLIGIBLE 1e-30F
