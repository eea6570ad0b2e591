#include "threads.cuh"

extern "C" __global__ void fill_constant(unsigned char *out, u64 bytes, u32 value) {
    FOR_EACH(i, bytes) out[i] = (unsigned char)value;
}

__device__ inline u32 mix(u32 x) {
    x = (x ^ x >> 16) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    return x ^ x >> 16;
}

// The pattern of the `fill` step (docs/format.md). `flavour` is 0 for raw bits, 1 for f32 and
// 2 for f64. Stores are single bytes, so `out` needs no alignment.
extern "C" __global__ void fill_random(unsigned char *out, u64 bytes, u64 seed, u32 flavour) {
    const u32 key = mix((u32)seed ^ mix((u32)(seed >> 32)));
    const u32 width = flavour == 2 ? 8 : 4;
    FOR_EACH(i, (bytes + width - 1) / width) {
        const u32 word = mix(key + ((u32)i + 1) * 0x9e3779b9u);
        u64 bits = word;
        if (flavour == 1) bits = __float_as_uint(((int)word >> 8) / 8388608.0f);
        if (flavour == 2) bits = __double_as_longlong((int)word / 2147483648.0);
        for (u32 k = 0; k < width && i * width + k < bytes; k++)
            out[i * width + k] = (unsigned char)(bits >> 8 * k);
    }
}
