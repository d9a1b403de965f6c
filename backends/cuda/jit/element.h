// The types of a task's tensors, and how a matmul ends. This file is both C and CUDA.
#pragma once

typedef enum { ELEMENT_BF16, ELEMENT_F16, ELEMENT_F32, ELEMENT_E4M3, ELEMENT_E5M2 } ElementType;
typedef enum { ENDING_NONE, ENDING_ADD, ENDING_RELU2, ENDING_RELU2_BACKWARD } MatmulEnding;
