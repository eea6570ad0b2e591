/* ---- The array pool: a cache of device blocks above the driver ---- */

/* The cache is in order of size, and within a size in the order of return. */
static struct { Resource *cache; u64 threshold, requests; } arrays;

static const Kind block_kind = {.entry = &cuMemFree_v2, .traits = IS_PLAIN | IS_CHARGED};

static void cache_block(Resource *block) {
    Resource **link = &arrays.cache;
    while (*link && (*link)->bytes <= block->bytes) link = &(*link)->next_part;
    block->next_part = *link, *link = block;
}

static Resource *take_cached(u64 bytes) {
    Resource **last = NULL, *block;
    for (Resource **link = &arrays.cache; *link && (*link)->bytes <= bytes; link = &(*link)->next_part)
        if ((*link)->bytes == bytes) last = link;
    if (!last) return NULL;
    block = *last, *last = block->next_part;
    return block;
}

/* A kernel may still be using a cached block, so the pool has to wait. */
static void collect_cache(void) {
    if (arrays.cache) CALL(cuCtxSynchronize, 0);
    for (Resource *block; (block = arrays.cache);) {
        arrays.cache = block->next_part;
        release(block);
    }
}

/* The pool cannot tell that an array has since been given the block, so nothing shows yet. */
static void free_raw(Resource *raw, u64 offset, u64 stream) {
    if (!raw->is_alive) raw->store->array->is_robbed = 1;
    cache_block(raw->store);
    end_life(raw);
}

static const Kind raw_kind = {.on_free = free_raw};

static const Kind array_kind = {.traits = 0};

static void hand_out(Ref id, const Kind *kind, Resource *block, u64 bytes) {
    Resource *holder = create(id, kind, block->handle, bytes);
    holder->store = holder->holds[0] = retain(block);
    block->array = holder;
}

static void request_block(Ref id, const Kind *kind, u64 bytes) {
    u64 rounded = ROUND_UP(bytes, 1024), address = 0;
    Resource *block = take_cached(rounded);
    if (!block) {
        CALL(cuMemAlloc_v2, PTR(&address), rounded);
        block = create(0, &block_kind, address, rounded);
    }
    hand_out(id, kind, block, bytes);
    if (arrays.threshold && ++arrays.requests == arrays.threshold) arrays.requests = 0, collect_cache();
}

DEFINE(array_create, Ref id; u64 bytes) { request_block(s->id, &array_kind, s->bytes); }

DEFINE(block_alloc, Ref id; u64 bytes) { request_block(s->id, &raw_kind, s->bytes); }

DEFINE(array_wrap, Ref id, block) {
    Resource *raw = find(s->block), *block = raw->store;
    u64 bytes = raw->bytes;
    end_life(raw);
    hand_out(s->id, &array_kind, block, bytes);
}

DEFINE(array_fill, Ref id; Maybe value, seed; int dtype) {
    Resource *array = find(s->id);
    Source source = s->value.is_given ? (Source){.value = s->value.value, .width = 1} : seeded(s->seed, s->dtype);
    u64 values[] = {device_pointer(array, 0), array->bytes, source.width ? source.value : source.seed, source.flavour};
    u64 function = built_in(image_fill_ptx, source.width ? "fill_constant" : "fill_random");
    launch_over(call, function, array->bytes, 0, values, COUNT(values));
#if USES(check)
    submit((Work){.effect = shadow_set, .to = linear(array, 0, array->bytes), .source = source});
#endif
}

DEFINE(array_release, Ref id) {
    Resource *array = find(s->id);
    if (!array->is_robbed && !array->is_locked) cache_block(array->store);
    end_life(array);
}

DEFINE(lock, Ref id) { find(s->id)->is_locked = 1; }

DEFINE(unlock, Ref id) { find(s->id)->is_locked = 0; }

DEFINE(array_collect, char nothing) { collect_cache(); }

DEFINE(array_threshold, u64 requests) { arrays.threshold = s->requests, arrays.requests = 0; }
