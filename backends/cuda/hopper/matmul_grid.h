// How a matmul's result is cut into tiles. Both the host and the kernels include it.
#pragma once

typedef struct {
    int cluster;                    // blocks: 1 or 2
    int steps, tiles_across, tiles; // a tile here is a whole cluster's
    int turn; // each row of tiles starts this many further along, so that no block always has the same columns
} TileGrid;
