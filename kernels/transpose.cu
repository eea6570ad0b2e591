#include "threads.cuh"

// Transposes a row-major matrix of 32-bit words.
extern "C" __global__ void transpose(u32 *out, const u32 *in, u32 rows, u32 columns) {
    FOR_EACH(i, (u64)rows * columns) out[i] = in[i % rows * columns + i / rows];
}
