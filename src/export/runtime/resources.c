/* ---- What the scenario holds ---- */

enum { IS_HOST = 1, IS_PINNED = 2, IS_PLAIN = 4, IS_CHARGED = 8, OUTLIVES_CONTEXT = 16, IS_VIEW = 32, IS_CONTEXT = 64 };

/* A kind of resource. It is released by `release`, or else by giving its handle to `entry`. */
typedef struct {
    Entry *entry;
    void (*release)(Resource *), (*on_end)(Resource *);
    /* How the step `free` takes it, if that is not its release. */
    void (*on_free)(Resource *, u64 offset, u64 stream);
    int traits;
    /* A generous estimate of the memory that the driver needs for it. */
    u64 footprint;
} Kind;

/* An id, or with KEPT a position among the live resources made under it. 0 is no id. */
typedef u64 Ref;
#define KEPT(id, index) ((id) | 1ULL << 31 | (u64)(unsigned)(index) << 32)

struct Resource {
    const Kind *kind;
    u64 handle, bytes, charged;
    int is_alive, references, step, line;
    Ref slot;
    /* `store` has its bytes, and `holds` are kept as long as it is. */
    Resource *context, *store, *holds[2];
    Resource *older, *newer, *older_kept, *newer_kept;
    /* A host buffer's registered ranges, or the array pool's cache. */
    Resource *first_part, *next_part;
    u64 offset, width, pitch, users;
#if USES(check)
    u8 *shadow;
    int writer, has_kernel_pending;
    u64 kernel_stream, settled;
    Resource *written_in;
#endif
    /* A block's newest holder, and whether an array's block has been freed under it. */
    Resource *array;
    int is_locked, is_robbed;
#if USES(pool_create)
    u64 threshold;
#endif
#if USES(fft_plan_create)
    u64 points[3];
#endif
#if USES(capture_begin)
    struct Work *work;
    size_t work_count;
#endif
    const char *name;
    const Image *image;
    struct Loaded *loaded;
};

static pthread_mutex_t table_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

#define LOCK() pthread_mutex_lock(&table_lock)
#define UNLOCK() pthread_mutex_unlock(&table_lock)

/* The program's own context, which also heads the ring of live resources. */
static Resource own_context = {.is_alive = 1, .references = 1, .older = &own_context, .newer = &own_context};

static struct { Resource *current, *oldest, *newest; } slots[IDS];

/* `turnover` is all the memory that has ever been held. */
static struct { u64 memory, footprint, objects, turnover; } held;

static Resource *current_context(void) {
    return self->context_count ? self->contexts[self->context_count - 1] : NULL;
}

static Resource *retain(Resource *r) {
    if (r) __atomic_add_fetch(&r->references, 1, __ATOMIC_SEQ_CST);
    return r;
}

static void drop_work(Resource *graph);

static void drop_shadow(Resource *store);

static void drop(Resource *r) {
    if (!r || __atomic_sub_fetch(&r->references, 1, __ATOMIC_SEQ_CST)) return;
#if USES(capture_begin)
    drop_work(r);
#endif
#if USES(check)
    drop_shadow(r);
#endif
    drop(r->holds[0]);
    drop(r->holds[1]);
    free(r);
}

/* Sets the bytes of device or page-locked memory that `r` accounts for. */
static void charge(Resource *r, u64 bytes) {
    LOCK();
    held.turnover += bytes > r->charged ? bytes - r->charged : 0;
    held.memory += bytes - r->charged;
    r->charged = bytes;
    UNLOCK();
}

static u64 footprint(const Resource *r) {
    return 8192 + r->kind->footprint + ((r->kind->traits & (IS_HOST | IS_PINNED)) == IS_HOST ? 2 * r->bytes : 0);
}

static void begin_life(Resource *r) {
    LOCK();
    r->is_alive = 1;
    r->older = own_context.older, r->newer = &own_context;
    r->older->newer = own_context.older = retain(r);
    if (r->slot) {
        r->older_kept = slots[r->slot].newest, r->newer_kept = NULL;
        *(r->older_kept ? &r->older_kept->newer_kept : &slots[r->slot].oldest) = r;
        slots[r->slot].newest = r;
    }
    held.objects++, held.footprint += footprint(r);
    if (r->kind->traits & IS_CHARGED) charge(r, ROUND_UP(r->bytes, 512));
    UNLOCK();
}

static void end_life(Resource *r) {
    if (!r->is_alive) return;
    LOCK();
    r->is_alive = 0;
    r->older->newer = r->newer, r->newer->older = r->older;
    if (r->slot) {
        *(r->older_kept ? &r->older_kept->newer_kept : &slots[r->slot].oldest) = r->newer_kept;
        *(r->newer_kept ? &r->newer_kept->older_kept : &slots[r->slot].newest) = r->older_kept;
    }
    held.objects--, held.footprint -= footprint(r);
    /* Physical memory stays as long as it is mapped. */
    if (!r->users) charge(r, 0);
    if (r->kind->on_end) r->kind->on_end(r);
    drop(r);
    UNLOCK();
}

static void bind_id(Ref id, Resource *r) {
    Resource *earlier = slots[id].current;
    slots[id].current = retain(r);
    drop(earlier);
}

/* A resource that is not alive yet. */
static Resource *declare(Ref id, const Kind *kind, u64 handle, u64 bytes) {
    Resource *r = present(calloc(1, sizeof *r));
    r->kind = kind, r->handle = handle, r->bytes = bytes, r->slot = id, r->store = r;
    r->step = self->step, r->line = self->line;
    r->context = kind->traits & OUTLIVES_CONTEXT ? NULL : current_context();
    if (id) bind_id(id, r);
    return r;
}

static Resource *create(Ref id, const Kind *kind, u64 handle, u64 bytes) {
    Resource *r = declare(id, kind, handle, bytes);
    if (!(kind->traits & IS_VIEW)) begin_life(r);
    return r;
}

static Resource *find(Ref id) {
    int index = (int)(id >> 32), slot = id & 0x7fffffff;
    if (id == id_default_context) return &own_context;
    if (id == (Ref)slot) return slots[slot].current;
    LOCK();
    Resource *r = index < 0 ? slots[slot].newest : slots[slot].oldest;
    for (; index > 0; index--) r = r->newer_kept;
    for (; index < -1; index++) r = r->older_kept;
    UNLOCK();
    return r;
}

/* With no id, the legacy stream. */
static u64 handle_of(Ref id) {
    return id == 0 || id == id_default_stream ? 0 : find(id)->handle;
}

static void release(Resource *r) {
    if (r->kind->release) {
        r->kind->release(r);
        return;
    }
    if (r->kind->entry) CALL(*r->kind->entry, r->handle);
    end_life(r);
}
