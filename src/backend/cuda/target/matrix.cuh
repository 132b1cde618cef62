#pragma once

// The matrix instruction. Whole waves call these, and `at` gives addresses in shared memory.
//
//   load_left(at), load_right(at)   at(row, chunk) is one of the row's four chunks of 16 bytes
//   load_transposed(at, depth)      right rows that lie as columns: at(k, half) has eight of them, in BF16
//   multiply_add_bf16, _fp8, _int8  sums += left * right^T. In FP8, left is e4m3fn and right is as weights
//   are
//                                   stored, and the sums come out kFp8SumFactor times too small
//   from_other_quarter(value, bit)  from the lane with the same rows whose quarter differs in that bit

#ifdef BALEEN_HIP
#include "backend/cuda/amd/matrix.cuh"
#else
#include "backend/cuda/ptx/matrix.cuh"
#endif
