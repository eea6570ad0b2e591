// Direct convolution, with zeros outside the signal. Kernels are named by the signal's type, which
// is also the result's, and then the filter's. A null filter means the one in `filter_slot`.
#include "threads.cuh"

enum Mode { DEFAULT, EXPANDED, FIR };

extern "C" {
__constant__ f64 filter_slot[512];
}

__device__ inline u32 result_length(u32 points, u32 taps, u32 mode) {
    return mode == EXPANDED ? points + taps - 1 : points;
}

// Where the result starts within the expanded one.
__device__ inline u32 result_start(u32 taps, u32 mode) { return mode == DEFAULT ? taps / 2 : 0; }

template <class F> __device__ inline F tap(const F *filter, u64 i) {
    return filter ? filter[i] : ((const F *)filter_slot)[i];
}

// A block makes TILE results at a time, from TAPS taps at a time, all in shared memory.
const u32 TILE = 256, TAPS = 128;

template <class S, class F>
__device__ void line(S *out, const S *signal, const F *filter, u32 points, u32 taps, u32 mode,
                     u32 batch) {
    __shared__ S window[TILE + TAPS - 1], weights[TAPS], sums[TILE];
    const u32 length = result_length(points, taps, mode), tiles = (length + TILE - 1) / TILE;
    const u32 me = thread_in_block(), step = block_size();
    for (u64 tile = block_in_grid(); tile < (u64)tiles * batch; tile += block_count()) {
        const u64 item = tile / tiles;
        const u32 first = tile % tiles * TILE;
        for (u32 i = me; i < TILE; i += step) sums[i] = 0;
        for (u32 done = 0; done < taps; done += TAPS) {
            const u32 count = min(TAPS, taps - done);
            const long long origin =
                (long long)first + result_start(taps, mode) - done - (count - 1);
            __syncthreads();
            for (u32 k = me; k < count; k += step) weights[k] = (S)tap(filter, done + k);
            for (u32 i = me; i < TILE + count - 1; i += step) {
                const long long at = origin + i;
                window[i] = at >= 0 && at < points ? signal[item * points + at] : 0;
            }
            __syncthreads();
            for (u32 i = me; i < TILE; i += step) {
                S sum = sums[i];
#pragma unroll 4
                for (u32 k = 0; k < count; k++) sum += weights[k] * window[i + count - 1 - k];
                sums[i] = sum;
            }
        }
        for (u32 i = me; i < TILE && first + i < length; i += step)
            out[item * length + first + i] = sums[i];
    }
}

template <class S, class F>
__device__ void volume(S *out, const S *signal, const F *filter, uint3 size, uint3 taps, u32 mode,
                       u32 batch) {
    const u64 nx = result_length(size.x, taps.x, mode), ny = result_length(size.y, taps.y, mode),
              nz = result_length(size.z, taps.z, mode);
    FOR_EACH(i, nx * ny * nz * batch) {
        // Unsigned, so a position before the signal wraps around and fails the same test as one after.
        const u32 x = i % nx + result_start(taps.x, mode);
        const u32 y = i / nx % ny + result_start(taps.y, mode);
        const u32 z = i / (nx * ny) % nz + result_start(taps.z, mode);
        const S *item = signal + i / (nx * ny * nz) * size.x * size.y * size.z;
        S sum = 0;
        for (u32 c = 0; c < taps.z; c++)
            for (u32 b = 0; b < taps.y; b++)
#pragma unroll 1
                for (u32 a = 0; a < taps.x; a++)
                    if (x - a < size.x && y - b < size.y && z - c < size.z)
                        sum += (S)tap(filter, ((u64)c * taps.y + b) * taps.x + a) *
                               item[((u64)(z - c) * size.y + (y - b)) * size.x + (x - a)];
        out[i] = sum;
    }
}

// The launch bounds keep the registers low enough for the largest block that CUDA allows.
#define KERNELS(S, F)                                                                              \
    extern "C" __global__ void __launch_bounds__(1024) convolve_##S##_##F(                         \
        S *out, const S *signal, const F *filter, u32 points, u32 taps, u32 mode, u32 batch) {     \
        line(out, signal, filter, points, taps, mode, batch);                                      \
    }                                                                                              \
    extern "C" __global__ void __launch_bounds__(1024)                                             \
        convolve3d_##S##_##F(S *out, const S *signal, const F *filter, u32 nx, u32 ny, u32 nz,     \
                             u32 fx, u32 fy, u32 fz, u32 mode, u32 batch) {                        \
        volume(out, signal, filter, make_uint3(nx, ny, nz), make_uint3(fx, fy, fz), mode, batch);  \
    }

KERNELS(f32, f32)
KERNELS(f32, f64)
KERNELS(f64, f32)
KERNELS(f64, f64)
