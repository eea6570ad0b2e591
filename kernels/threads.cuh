// Every built-in kernel strides over its work by these indices, so any valid launch shape gives
// the same result.
#pragma once

typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

__device__ inline u32 block_size() { return blockDim.x * blockDim.y * blockDim.z; }
__device__ inline u32 thread_in_block() {
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}
__device__ inline u64 block_count() { return (u64)gridDim.x * gridDim.y * gridDim.z; }
__device__ inline u64 block_in_grid() {
    return ((u64)blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
}

#define FOR_EACH(i, count)                                                                         \
    for (u64 i = block_in_grid() * block_size() + thread_in_block(); i < (count);                  \
         i += block_count() * block_size())
