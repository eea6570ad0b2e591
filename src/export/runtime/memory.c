/* ---- Memory ---- */

/* CU_MEMHOSTALLOC_DEVICEMAP, which is also CU_MEMHOSTREGISTER_DEVICEMAP. */
#define DEVICE_MAPPED 2

/* A freed device pointer is sent only once the driver has shown that nothing is mapped there. */
static u64 guarded(const Resource *buffer, u64 offset) {
    u64 base = 0, bytes = 0, address = buffer->handle + offset;
    if (buffer->store->is_alive || !(buffer->store->kind->traits & IS_PLAIN)) return address;
    const u64 *words = WORDS(PTR(&base), PTR(&bytes), address);
    int status = attempt(&cuMemGetAddressRange_v2, words);
    if (status == 0) FAIL("misuse", "live memory has taken a freed buffer's address, so the step was not sent");
    if (means(DEVICE_FAULT, &cuMemGetAddressRange_v2, status)) judge(&cuMemGetAddressRange_v2, words, status);
    return address;
}

static void free_device(Resource *buffer, u64 offset, u64 stream) {
    u64 address = guarded(buffer, offset);
    CALL(cuMemFree_v2, address);
    end_life(buffer);
}

static const Kind device_kind = {.entry = &cuMemFree_v2, .on_free = free_device, .traits = IS_PLAIN | IS_CHARGED};

static const Kind pinned_kind = {.entry = &cuMemFreeHost, .traits = IS_HOST | IS_PINNED | IS_CHARGED};

static void free_host(Resource *buffer) {
    free(HOST(buffer->handle));
    end_life(buffer);
}

static const Kind host_kind = {.release = free_host, .traits = IS_HOST | OUTLIVES_CONTEXT};

/* Captured memory comes and goes with each launch of its graph. */
static void async_begins(const Work *work) {
#if USES(check)
    drop_shadow(work->to.store);
#endif
    begin_life(work->to.store);
}

static void async_ends(const Work *work) {
    end_life(work->to.store);
}

static void free_async(Resource *buffer, u64 offset, u64 stream) {
    CALL(cuMemFreeAsync, buffer->handle, stream);
    submit((Work){.effect = async_ends, .to = linear(buffer, 0, 0)});
}

static void release_async(Resource *buffer) {
    free_async(buffer, 0, 0);
}

/* A pool is charged with the freed memory that it may be keeping in reserve. */
static void return_to_pool(Resource *buffer) {
#if USES(pool_create)
    Resource *pool = buffer->holds[0];
    if (pool && pool->is_alive) charge(pool, MIN(pool->threshold, pool->charged + buffer->bytes));
#endif
}

static const Kind async_kind = {
    .release = release_async, .on_free = free_async, .on_end = return_to_pool, .traits = IS_CHARGED | OUTLIVES_CONTEXT};

static void alloc_async(Ref id, u64 bytes, Resource *pool, u64 stream) {
    u64 address = 0;
    if (pool) CALL(cuMemAllocFromPoolAsync, PTR(&address), bytes, pool->handle, stream);
    else CALL(cuMemAllocAsync, PTR(&address), bytes, stream);
    Resource *buffer = declare(id, &async_kind, address, bytes);
    if (pool && !self->capture) {
        LOCK();
        charge(pool, pool->charged - MIN(pool->charged, bytes));
        UNLOCK();
        buffer->holds[0] = retain(pool);
    }
    submit((Work){.effect = async_begins, .to = linear(buffer, 0, 0)});
}

DEFINE(alloc, Ref id, stream, pool; u64 bytes; int kind) {
    u64 address = 0;
#if USES(MEMORY_DEVICE)
    if (s->kind == MEMORY_DEVICE) {
        CALL(cuMemAlloc_v2, PTR(&address), s->bytes);
        create(s->id, &device_kind, address, s->bytes);
    }
#endif
#if USES(MEMORY_PINNED)
    if (s->kind == MEMORY_PINNED) {
        CALL(cuMemHostAlloc, PTR(&address), s->bytes, DEVICE_MAPPED);
        create(s->id, &pinned_kind, address, s->bytes);
    }
#endif
#if USES(MEMORY_HOST)
    /* It has whole pages, so that registering one buffer never touches another. */
    if (s->kind == MEMORY_HOST)
        create(s->id, &host_kind, PTR(present(aligned_alloc(4096, ROUND_UP(MAX(s->bytes, 1), 4096)))), s->bytes);
#endif
#if USES(MEMORY_ASYNC)
    if (s->kind == MEMORY_ASYNC) alloc_async(s->id, s->bytes, s->pool ? find(s->pool) : NULL, handle_of(s->stream));
#endif
}

static const Kind pitched_kind = {.entry = &cuMemFree_v2};

/* Its bytes and its shadow are those of its rows, with no gaps. */
DEFINE(alloc_pitched, Ref id; u64 width, height) {
    u64 address = 0, pitch = 0;
    CALL(cuMemAllocPitch_v2, PTR(&address), PTR(&pitch), s->width, s->height, 4);
    Resource *buffer = create(s->id, &pitched_kind, address, s->width * s->height);
    buffer->width = s->width, buffer->pitch = pitch;
    charge(buffer, ROUND_UP(s->width, 512) * s->height);
}

DEFINE(free, Ref id, stream; u64 offset) {
    Resource *buffer = find(s->id);
    /* Only async memory is freed on a stream; for the rest the id may name anything. */
    u64 stream = buffer->kind->on_free && buffer->kind->traits & OUTLIVES_CONTEXT ? handle_of(s->stream) : 0;
    if (buffer->kind->on_free) buffer->kind->on_free(buffer, s->offset, stream);
    else release(buffer);
}

static u64 rest_of(const Resource *buffer, u64 offset) {
    return buffer->bytes > offset ? buffer->bytes - offset : 0;
}

static void unlink_registration(Resource *range) {
    Resource **link = &range->holds[0]->first_part;
    while (*link != range) link = &(*link)->next_part;
    *link = range->next_part;
}

static const Kind registration_kind = {
    .entry = &cuMemHostUnregister, .on_end = unlink_registration, .traits = IS_CHARGED};

/* The newest registered range of a host buffer that has one of these bytes. */
static Resource *registration_at(const Resource *buffer, u64 offset, u64 bytes) {
    Resource *range = buffer->first_part;
    while (range && (range->offset >= offset + MAX(bytes, 1) || offset >= range->offset + range->bytes))
        range = range->next_part;
    return range;
}

DEFINE(host_register, Ref id; u64 offset; Maybe bytes) {
    Resource *buffer = find(s->id);
    u64 bytes = OR(s->bytes, rest_of(buffer, s->offset));
    CALL(cuMemHostRegister_v2, buffer->handle + s->offset, bytes, DEVICE_MAPPED);
    Resource *range = create(0, &registration_kind, buffer->handle + s->offset, bytes);
    range->offset = s->offset, range->holds[0] = retain(buffer);
    range->next_part = buffer->first_part, buffer->first_part = range;
}

DEFINE(host_unregister, Ref id; Maybe offset) {
    Resource *buffer = find(s->id);
    Resource *range = registration_at(buffer, s->offset.value, s->offset.is_given ? 1 : buffer->bytes);
    CALL(cuMemHostUnregister, buffer->handle + OR(s->offset, range ? range->offset : 0));
    if (range) end_life(range);
}

/* Registered memory has a device pointer of its own. */
static u64 device_pointer(const Resource *buffer, u64 offset) {
#if USES(host_register)
    const Resource *range = registration_at(buffer, offset, 1);
    if (range) {
        u64 address = 0;
        ASIDE(cuMemHostGetDevicePointer_v2, PTR(&address), range->handle, 0);
        return address + offset - range->offset;
    }
#endif
    return buffer->handle + offset;
}

DEFINE(pointer_query, Ref id; u64 offset) {
    const Resource *buffer = find(s->id);
    u64 type = 0, base = 0, bytes = 0;
    CALL(cuPointerGetAttribute, PTR(&type), 2 /* MEMORY_TYPE */, buffer->handle + s->offset);
    require_answer("cuPointerGetAttribute", "memory type", type, buffer->kind->traits & IS_HOST ? 1 : 2);
    if (!(buffer->kind->traits & IS_PLAIN)) return;
    CALL(cuMemGetAddressRange_v2, PTR(&base), PTR(&bytes), buffer->handle + s->offset);
    require_answer("cuMemGetAddressRange_v2", "base address", base, buffer->handle);
    require_answer("cuMemGetAddressRange_v2", "size", bytes, buffer->bytes);
}

DEFINE(memory_query, char nothing) {
    u64 available = 0, total = 0;
    CALL(cuMemGetInfo_v2, PTR(&available), PTR(&total));
}
