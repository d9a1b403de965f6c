// The settings of AutoTrust's recipe.
// A range in brackets lets the tuner search a value. AUTO leaves it to the card.
// clang-format off

// Shape
#define DEPTH 8                 // layers [4..14]
#define ASPECT_RATIO 96         // width = DEPTH * this, rounded up to a multiple of HEAD_DIM [48..112]
#define HEAD_DIM 128            // channels of an attention head [64|128]
#define SHORT_WINDOW_DIVISOR 8  // a short window is the sequence length / this [2|4|8|16]
#define ROPE_BASE 1000000.0     // longest wavelength of the rotary embedding [1e4..4e6 log]
#define MLP_THRESHOLD 0.5       // the activation is relu(x - this)^2 [0.0..1.0]

// N-gram tables. Each has two hashes, and each hash has this many rows of half the width.
#define BIGRAM_ROWS 4194304     // at full size, in every second layer
#define TRIGRAM_ROWS 16777216   // at full size, in one table that three layers share
#define TABLE_PERCENT AUTO      // how much of that size they have; AUTO is the most that fits, up to 100
#define NGRAM_LR 0.6            // never lowered; scaled like the embeddings' [0.2..1.5 log]

// Initialisation
#define SKIP_INIT 0.1           // first weight of the embedding in each layer's input [0.0..0.3]

// Batch
#define TOTAL_BATCH_SIZE 147456 // tokens in an optimiser step [73728|98304|147456|196608]
#define DEVICE_BATCH_SIZE AUTO  // most rows in a micro-batch: changes memory and speed, not the result

// AdamW. The rates of tables and the head are for width 768, and scale with 1/sqrt(width).
#define EMBEDDING_LR 0.6        // token and value embeddings [0.2..2.0 log]
#define UNEMBEDDING_LR 0.004    // output head [0.001..0.02 log]
#define SCALAR_LR 0.8           // skip weights; residual weights take 0.01 of it, and the read-out 0.15 [0.1..1.5 log]
#define ADAM_BETA1 0.8          // momentum, until the rate starts to fall [0.6..0.95]
#define ADAM_FINAL_BETA1 0.55   // momentum at the end [0.3..0.9]
#define ADAM_BETA2 0.95         // memory of the variance [0.9..0.995]

// Muon
#define MATRIX_LR 0.035         // matrices and gates [0.01..0.08 log]
#define WEIGHT_DECAY 0.1        // cautious, with three pulses, and falling to 0 over the run [0.0..0.4]
#define PEAK_MOMENTUM 0.94      // reached in 300 steps [0.9..0.97]
#define FINAL_MOMENTUM 0.8      // at the end [0.7..0.95]

// Learning-rate schedules, in fractions of the budget
#define WARMDOWN_RATIO 0.9      // final fall of Muon and the skip weights [0.4..1.0]
#define ADAM_WARMDOWN_RATIO 0.65 // final fall of the rest [0.3..1.0]
#define FINAL_LR_FRAC 0.05      // where both end [0.0..0.2]
