/* ---- Convolution on the CPU, and how far a correct result may lie from it ---- */

static u64 volume(const u64 size[3]) {
    return size[0] * size[1] * size[2];
}

/* The size of the full convolution, of the part that is kept, and where that starts. */
typedef struct { u64 full[3], result[3], start[3]; } Extents;

static Extents extents_of(const Shape *shape) {
    Extents e;
    for (int axis = 0; axis < 3; axis++) {
        e.full[axis] = shape->points[axis] + shape->taps[axis] - 1;
        e.result[axis] = shape->mode == MODE_EXPANDED ? e.full[axis] : shape->points[axis];
        e.start[axis] = shape->mode == MODE_DEFAULT ? shape->taps[axis] / 2 : 0;
    }
    return e;
}

/* NaN stands for a value that is not known. `error` is how far the real ones may lie from these. */
typedef struct { double *values, largest, sum, error; } Numbers;

HOT static Numbers read_numbers(const Span *span, int width, double huge) {
    u64 count = span->size[0] / width;
    const u8 *due = plane(span->store, DUE) + span->start, *tags = plane(span->store, TAGS) + span->start;
    const u8 *slack = plane(span->store, SLACK) + span->start;
    Numbers n = {.values = present(malloc(count * sizeof(double) + 1))};
    for (u64 i = 0, at = 0; i < count; i++, at += width) {
        int is_computed = HAS_TAGS(tags + at, COMPUTED(width), width);
        double value = FLOAT_AT(due + at, width), error = is_computed ? FLOAT_AT(slack + at, width) : 0;
        double size = __builtin_fabs(value);
        int is_known = (is_computed || HAS_TAGS(tags + at, "\1\1\1\1\1\1\1\1", width)) && size + error <= huge;
        n.values[i] = is_known ? value : NAN;
        n.sum += is_known ? size : NAN;
        if (is_known) n.largest = MAX(n.largest, size), n.error = MAX(n.error, error);
    }
    return n;
}

/* The largest Euclidean norm in a batch, scaled so that tiny values do not vanish when squared. */
HOT static double largest_norm(const Numbers *n, u64 count, u64 batch) {
    double scale = MAX(n->largest, DBL_MIN), largest = 0;
    for (const double *item = n->values; batch--; item += count) {
        double squares = 0;
        for (u64 i = 0; i < count; i++) squares += item[i] / scale * (item[i] / scale);
        largest = MAX(largest, squares);
    }
    return scale * sqrt(largest);
}

/* A sum of n products errs by about n roundings of the sum of their magnitudes, in the reference
 * as on the GPU. Transforms also spread the error of every point over all the others. */
static double error_bound(const Work *work, const Numbers *signal, const Numbers *filter) {
    const Shape *shape = &work->shape;
    double roundoff = (shape->dtype == FLOAT_F32 ? FLT_EPSILON : DBL_EPSILON) / 2;
    double tiny = shape->dtype == FLOAT_F32 ? FLT_MIN : DBL_MIN, largest = signal->largest + signal->error;
    double terms = 1, norm = 0, spread = 0;
    for (int axis = 0; axis < 3; axis++) terms *= MIN(shape->points[axis], shape->taps[axis]);
    if (work->engine == ENGINE_CUDNN) terms = 2.0 * volume(shape->taps);
    if (work->engine != ENGINE_DIRECT) norm = largest_norm(signal, volume(shape->points), shape->batch);
    if (work->engine == ENGINE_CUFFT)
        spread = 16 * log2(work->transformed + 2.0) * roundoff * norm * largest_norm(filter, volume(shape->taps), 1);
    double count = work->engine == ENGINE_CUFFT ? work->transformed : terms;
    return 2 * (terms + 2) * roundoff * largest * filter->sum + signal->error * filter->sum +
           filter->error * terms * largest + spread + 4 * count * tiny * (1 + largest + filter->sum + norm);
}

/* Adds to `out` the convolution of one row, from point `first` of the full one on. */
HOT static void add_row(double *out, u64 count, u64 first, const double *row, u64 points, const double *taps, u64 length) {
    typedef double Pair __attribute__((vector_size(16), aligned(8), may_alias));
    for (u64 i = 0; i < count;) {
        u64 x = first + i;
        if (x + 1 >= length && x + 8 <= points && i + 8 <= count) {
            Pair *sums = (Pair *)(out + i), a = sums[0], b = sums[1], c = sums[2], d = sums[3];
            for (u64 k = 0; k < length; k++) {
                const Pair *in = (const Pair *)(row + x - k);
                a += taps[k] * in[0], b += taps[k] * in[1], c += taps[k] * in[2], d += taps[k] * in[3];
            }
            sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
            i += 8;
            continue;
        }
        for (u64 k = x < points ? 0 : x + 1 - points; k < length && k <= x; k++) out[i] += taps[k] * row[x - k];
        i++;
    }
}

HOT static void write_results(const Span *span, u64 first, const double *results, u64 count, int width, double bound) {
    u8 *due = plane(span->store, DUE), *tags = plane(span->store, TAGS), *slack = plane(span->store, SLACK);
    for (u64 i = 0, at = span->start + first * width; i < count; i++, at += width) {
        if (results[i] != results[i]) {
            memset(tags + at, UNKNOWN, width);
        } else if (width == 4) {
            *(AnyFloat *)(due + at) = results[i], *(AnyFloat *)(slack + at) = bound;
            __builtin_memcpy(tags + at, COMPUTED(4), 4);
        } else {
            *(AnyDouble *)(due + at) = results[i], *(AnyDouble *)(slack + at) = bound;
            __builtin_memcpy(tags + at, COMPUTED(8), 8);
        }
    }
}

static void write_reference(const Work *work, const Numbers *signal, const Numbers *filter) {
    const u64 *n = work->shape.points, *f = work->shape.taps;
    Extents e = extents_of(&work->shape);
    double bound = error_bound(work, signal, filter), *out = present(malloc(e.result[0] * sizeof *out));
    for (u64 row = 0; row < work->shape.batch * e.result[2] * e.result[1]; row++) {
        u64 y = row % e.result[1] + e.start[1], z = row / e.result[1] % e.result[2] + e.start[2];
        u64 item = row / e.result[1] / e.result[2];
        memset(out, 0, e.result[0] * sizeof *out);
        for (u64 c = z < n[2] ? 0 : z + 1 - n[2]; c < f[2] && c <= z; c++)
            for (u64 b = y < n[1] ? 0 : y + 1 - n[1]; b < f[1] && b <= y; b++)
                add_row(out, e.result[0], e.start[0], signal->values + ((item * n[2] + z - c) * n[1] + y - b) * n[0],
                        n[0], filter->values + (c * f[1] + b) * f[0], f[0]);
        write_results(&work->to, row * e.result[0], out, e.result[0], 4 << work->shape.dtype, bound);
    }
    free(out);
}

static void shadow_convolve(const Work *work) {
    /* Inputs above this count as unknown, since sums of their products could overflow. */
    double huge = work->shape.dtype == FLOAT_F32 ? 1e9 : 1e100;
    if (!begin_write(work)) return;
    Numbers signal = read_numbers(&work->from, 4 << work->shape.dtype, huge);
    Numbers filter = read_numbers(&work->filter, 4 << work->shape.filter_dtype, huge);
    /* The libraries mix all points, so there one unknown input spoils every result. */
    if (filter.sum <= huge && (work->engine == ENGINE_DIRECT || !isnan(signal.sum)))
        write_reference(work, &signal, &filter);
    else
        tag(&work->to, UNKNOWN);
    free(signal.values), free(filter.values);
}

static Work convolution_work(Shape shape, Span out, Span signal, Span filter, u64 stream) {
    Extents e = extents_of(&shape);
    out.size[0] = shape.batch * volume(e.result) * (4 << shape.dtype);
    signal.size[0] = shape.batch * volume(shape.points) * (4 << shape.dtype);
    filter.size[0] = volume(shape.taps) * (4 << shape.filter_dtype);
    return (Work){.effect = shadow_convolve, .to = out, .from = signal, .filter = filter, .stream = stream, .shape = shape};
}
