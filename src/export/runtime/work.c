/* ---- Work on a stream, and the bytes that it must leave ---- */

/* `size[0]` bytes in each of `size[1]` rows in each of `size[2]` slices of a store. */
typedef struct { Resource *store; u64 start, size[3], strides[2]; } Span;

/* A seeded pattern, a value of `width` bytes again and again, or given bytes. */
typedef struct { u64 seed, value; int flavour, width; const char *bytes; } Source;

typedef struct { u64 points[3], taps[3], batch; int mode, dtype, filter_dtype; } Shape;

/* Work is done in the order that it is sent, since the scenario has been checked for races. */
typedef struct Work {
    void (*effect)(const struct Work *);
    Span to, from, filter;
    u64 stream;
    Source source;
    Shape shape;
    /* For a convolution: its engine, and the points in its transforms. */
    int engine;
    u64 transformed;
} Work;

/* As the stream of work: none, since the host does it. */
#define ON_HOST (~0ULL)

static Span linear(Resource *buffer, u64 start, u64 bytes) {
    return (Span){buffer->store, start, {bytes, 1, 1}, {bytes, bytes}};
}

static void submit(Work work) {
#if USES(capture_begin)
    Resource *graph = self->capture;
    if (graph) {
        graph->work = present(realloc(graph->work, (graph->work_count + 1) * sizeof work));
        graph->work[graph->work_count++] = work;
        retain(work.to.store), retain(work.from.store), retain(work.filter.store);
        return;
    }
#endif
    work.effect(&work);
}

enum { FLAVOUR_BITS, FLAVOUR_F32, FLAVOUR_F64 };

#define MIX(x) (x = (x ^ x >> 16) * 0x85ebca6bu, x = (x ^ x >> 13) * 0xc2b2ae35u, x ^= x >> 16)

/* Floats lie in [-1, 1). */
HOT static void write_pattern(u64 seed, int flavour, u8 *out, u64 bytes) {
    unsigned key = seed >> 32, width = flavour == FLAVOUR_F64 ? 8 : 4;
    MIX(key), key ^= (unsigned)seed, MIX(key);
    for (u64 at = 0; at < bytes; at += width) {
        union { unsigned bits; float f32; double f64; } element = {.f64 = 0};
        unsigned word = key += 0x9e3779b9u;
        MIX(word);
        if (flavour == FLAVOUR_F64) element.f64 = (int)word / 2147483648.0;
        else if (flavour == FLAVOUR_F32) element.f32 = (float)((int)word >> 8) / 8388608.0f;
        else element.bits = word;
        if (bytes - at >= 8) __builtin_memcpy(out + at, &element, 8);
        else memcpy(out + at, &element, bytes - at);
    }
}

static void write_source(const Source *source, u8 *out, u64 bytes) {
    if (bytes == 0) return;
    if (source->bytes) {
        memcpy(out, source->bytes, bytes);
    } else if (source->width) {
        memcpy(out, &source->value, MIN(bytes, (u64)source->width));
        for (u64 done = source->width; done < bytes; done *= 2) memcpy(out + done, out, MIN(done, bytes - done));
    } else {
        write_pattern(source->seed, source->flavour, out, bytes);
    }
}

/* An omitted seed is a new one each time, so that a stale result shows. */
static Source seeded(Maybe seed, int dtype) {
    u64 thread = self - lanes;
    return (Source){
        .seed = OR(seed, (SEED + (thread << 48) + ++self->omitted_seeds) * 0x9e3779b97f4a7c15ULL),
        .flavour = dtype == DTYPE_F32 ? FLAVOUR_F32 : dtype == DTYPE_F64 ? FLAVOUR_F64 : FLAVOUR_BITS};
}
