/* ---- Shadow copies: what each buffer must hold ---- */

/* A shadow has three planes of a store's size: the bytes that are due, a tag for each, and the
 * error allowed in a computed float, as a float of the same type. */
enum { DUE, TAGS, SLACK };

/* Byte k of a computed float is tagged with its width times 8, plus k. */
enum { UNKNOWN, EXACT };

static u8 *plane(Resource *store, int which) {
    LOCK();
    if (!store->shadow) {
        store->shadow = present(calloc(3, store->bytes + 1));
        held.footprint += 3 * store->bytes;
    }
    UNLOCK();
    return store->shadow + which * store->bytes;
}

static void drop_shadow(Resource *store) {
    if (!store->shadow) return;
    LOCK();
    held.footprint -= 3 * store->bytes;
    UNLOCK();
    free(store->shadow);
    store->shadow = NULL;
}

static u64 row_start(const Span *span, u64 row) {
    return span->start + row % span->size[1] * span->strides[0] + row / span->size[1] * span->strides[1];
}

static void tag(const Span *span, int value) {
    for (u64 row = 0; row < span->size[1] * span->size[2]; row++)
        memset(plane(span->store, TAGS) + row_start(span, row), value, span->size[0]);
}

/* Gives whether the result will be known: not if a user's kernel may still be writing there. */
static int begin_write(const Work *work) {
    Resource *store = work->to.store, *context = current_context();
    int is_known = !store->has_kernel_pending || (store->kernel_stream == work->stream && work->stream != ON_HOST);
    store->writer = self->step;
    if (work->stream == 0 && context && !(store->kind->traits & IS_HOST))
        store->written_in = context, store->settled = context->settled;
    if (!is_known) tag(&work->to, UNKNOWN);
    return is_known;
}

/* Notes that all work on a stream of this context has finished, or with ON_HOST on all of them. */
static void note_finished(u64 stream) {
    Resource *context = current_context();
    if (self != lanes) return;
    if (stream == 0 || stream == ON_HOST) context->settled++;
#if USES(user_image)
    for (Resource *r = own_context.older; r != &own_context; r = r->older)
        if (r->store->written_in == context && (stream == ON_HOST || r->store->kernel_stream == stream))
            r->store->has_kernel_pending = 0;
#endif
}

static void shadow_set(const Work *work) {
    if (!begin_write(work)) return;
    write_source(&work->source, plane(work->to.store, DUE) + work->to.start, work->to.size[0]);
    tag(&work->to, EXACT);
}

static int is_exact(const u8 *tags, u64 bytes) {
    return bytes == 0 || (tags[0] == EXACT && memcmp(tags, tags + 1, bytes - 1) == 0);
}

static void shadow_copy(const Work *work) {
    u64 width = work->to.size[0];
    if (!begin_write(work) || width == 0) return;
    for (u64 row = 0; row < work->to.size[1] * work->to.size[2]; row++) {
        u64 to = row_start(&work->to, row), from = row_start(&work->from, row);
        int planes = is_exact(plane(work->from.store, TAGS) + from, width) ? 2 : 3;
        for (int i = 0; i < planes; i++)
            memmove(plane(work->to.store, i) + to, plane(work->from.store, i) + from, width);
        /* A float that the copy cuts in two cannot be judged within a bound. */
        u8 *first = plane(work->to.store, TAGS) + to, *last = first + width - 1;
        if (*first > EXACT && *first % 8 != 0) *first = UNKNOWN;
        if (*last > EXACT && *last % 8 != *last / 8 - 1) *last = UNKNOWN;
    }
}

/* Of a matrix of 32-bit words, with `points[0]` rows and `points[1]` columns. */
HOT static void shadow_transpose(const Work *work) {
    u64 rows = work->shape.points[0], columns = work->shape.points[1];
    const u8 *in = plane(work->from.store, DUE) + work->from.start;
    u8 *out = plane(work->to.store, DUE) + work->to.start;
    if (!begin_write(work)) return;
    for (u64 i = 0; i < rows * columns; i++) __builtin_memcpy(out + 4 * i, in + 4 * (i % rows * columns + i / rows), 4);
    tag(&work->to, is_exact(plane(work->from.store, TAGS) + work->from.start, 4 * rows * columns) ? EXACT : UNKNOWN);
}

/* A user's kernel may write anywhere in a buffer that it is given, until it is known to be done. */
static void shadow_forget(const Work *work) {
    Resource *store = work->to.store;
    int is_alone = !store->has_kernel_pending || store->kernel_stream == work->stream;
    store->kernel_stream = is_alone ? work->stream : ON_HOST;
    store->has_kernel_pending = 1, store->written_in = current_context();
    if (store->shadow) tag(&work->to, UNKNOWN);
}

typedef float AnyFloat __attribute__((aligned(1), may_alias));
typedef double AnyDouble __attribute__((aligned(1), may_alias));

#define FLOAT_AT(bytes, width) ((width) == 4 ? *(const AnyFloat *)(bytes) : *(const AnyDouble *)(bytes))

/* The tags of a whole computed float. */
#define COMPUTED(width) ((width) == 4 ? "\40\41\42\43" : "\100\101\102\103\104\105\106\107")

#define HAS_TAGS(tags, due, width) \
    ((width) == 4 ? __builtin_memcmp(tags, due, 4) == 0 : __builtin_memcmp(tags, due, 8) == 0)

/* The offset of the first byte of `found` that is wrong, or `bytes`, and the difference in words. */
HOT static u64 first_wrong(Resource *store, const u8 *found, u64 bytes, char difference[128]) {
    const u8 *due = plane(store, DUE), *tags = plane(store, TAGS), *slack = plane(store, SLACK);
    if (is_exact(tags, bytes) && memcmp(due, found, bytes) == 0) return bytes;
    for (u64 at = 0; at < bytes; at++) {
        u64 width = tags[at] / 8;
        if (tags[at] == EXACT && found[at] != due[at]) {
            snprintf(difference, 128, "0x%02x where 0x%02x is due", found[at], due[at]);
            return at;
        }
        if (width == 0 || at + width > bytes || !HAS_TAGS(tags + at, COMPUTED(width), width)) continue;
        double is = FLOAT_AT(found + at, width), ought = FLOAT_AT(due + at, width), bound = FLOAT_AT(slack + at, width);
        if (!(__builtin_fabs(is - ought) <= bound)) {
            snprintf(difference, 128, "%.9e where %.9e is due, to within %.1e", is, ought, bound);
            return at;
        }
        at += width - 1;
    }
    return bytes;
}
