// The steps around a cuFFT or cuDNN convolution: pad, crop, convert and multiply.
#include "threads.cuh"

// to[item][z][y][x] = from[item % from_batch][z + oz][y + oy][x + ox], or zero outside `from`.
// A side with two lanes is complex: its real part is read, and its imaginary part is set to zero.
#define REGRID(TO, FROM)                                                                           \
    extern "C" __global__ void regrid_##TO##_##FROM(                                               \
        TO *to, const FROM *from, u32 tx, u32 ty, u32 tz, u32 to_batch, u32 to_lanes, u32 fx,      \
        u32 fy, u32 fz, u32 from_batch, u32 from_lanes, u32 ox, u32 oy, u32 oz) {                  \
        FOR_EACH(i, (u64)tx * ty * tz * to_batch) {                                                \
            const u64 x = i % tx + ox, y = i / tx % ty + oy, z = i / tx / ty % tz + oz;            \
            const u64 item = i / tx / ty / tz % from_batch;                                        \
            const bool inside = x < fx && y < fy && z < fz;                                        \
            const u64 at = ((item * fz + z) * fy + y) * fx + x;                                    \
            to[i * to_lanes] = inside ? (TO)from[at * from_lanes] : 0;                             \
            if (to_lanes == 2) to[i * 2 + 1] = 0;                                                  \
        }                                                                                          \
    }

REGRID(f32, f32)
REGRID(f32, f64)
REGRID(f64, f32)
REGRID(f64, f64)

// a[i] = a[i] * b[i] / divisor, over `count` complex numbers.
#define MULTIPLY(T)                                                                                \
    extern "C" __global__ void multiply_##T(T *a, const T *b, u64 count, u64 divisor) {            \
        const T scale = (T)1 / (T)divisor;                                                         \
        FOR_EACH(i, count) {                                                                       \
            const T re = a[2 * i], im = a[2 * i + 1];                                              \
            a[2 * i] = (re * b[2 * i] - im * b[2 * i + 1]) * scale;                                \
            a[2 * i + 1] = (re * b[2 * i + 1] + im * b[2 * i]) * scale;                            \
        }                                                                                          \
    }

MULTIPLY(f32)
MULTIPLY(f64)
