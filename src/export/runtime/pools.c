/* ---- Stream-ordered pools and virtual memory ---- */

/* CUmemPoolProps and CUmemAllocationProp start alike: pinned memory, on this device. */
typedef struct { int type, handle_types, location_type, location; u64 rest[9]; } Properties;

#define ON_THIS_DEVICE PTR((&(Properties){.type = 1, .location_type = 1, .location = device}))

static const Kind pool_kind = {.entry = &cuMemPoolDestroy, .traits = OUTLIVES_CONTEXT, .footprint = 32 * MIB};

DEFINE(pool_create, Ref id) {
    u64 pool = 0;
    CALL(cuMemPoolCreate, PTR(&pool), ON_THIS_DEVICE);
    create(s->id, &pool_kind, pool, 0);
}

DEFINE(pool_threshold, Ref id; u64 bytes) {
    Resource *pool = find(s->id);
    u64 bytes = s->bytes;
    CALL(cuMemPoolSetAttribute, pool->handle, 4 /* RELEASE_THRESHOLD */, PTR(&bytes));
    pool->threshold = s->bytes;
    charge(pool, MIN(pool->charged, s->bytes));
}

DEFINE(pool_trim, Ref id; Maybe bytes) {
    Resource *pool = find(s->id);
    CALL(cuMemPoolTrimTo, pool->handle, s->bytes.value);
    charge(pool, MIN(pool->charged, s->bytes.value));
}

DEFINE(pool_destroy, Ref id) { release(find(s->id)); }

static void free_range(Resource *range) {
    CALL(cuMemAddressFree, range->handle, range->bytes);
    end_life(range);
}

static const Kind range_kind = {.release = free_range, .traits = OUTLIVES_CONTEXT};

DEFINE(address_reserve, Ref id; u64 bytes) {
    u64 address = 0;
    CALL(cuMemAddressReserve, PTR(&address), s->bytes, 0, 0, 0);
    create(s->id, &range_kind, address, s->bytes);
}

DEFINE(address_free, Ref id) { release(find(s->id)); }

static const Kind physical_kind = {.entry = &cuMemRelease, .traits = IS_CHARGED | OUTLIVES_CONTEXT};

DEFINE(physical_create, Ref id; u64 bytes) {
    u64 granularity = 0, handle = 0;
    ASIDE(cuMemGetAllocationGranularity, PTR(&granularity), ON_THIS_DEVICE, 0);
    if (granularity > 2 * MIB) GIVE_UP("this GPU's granularity is above 2 MiB");
    CALL(cuMemCreate, PTR(&handle), s->bytes, ON_THIS_DEVICE, 0);
    create(s->id, &physical_kind, handle, s->bytes);
}

DEFINE(physical_release, Ref id) { release(find(s->id)); }

static void release_mapping(Resource *mapping) {
    Resource *physical = mapping->store;
    CALL(cuMemUnmap, mapping->handle, mapping->bytes);
    LOCK();
    if (--physical->users == 0 && !physical->is_alive) charge(physical, 0);
    end_life(mapping);
    UNLOCK();
}

static const Kind mapping_kind = {.release = release_mapping, .traits = OUTLIVES_CONTEXT};

DEFINE(map, Ref id, range, physical; u64 offset) {
    Resource *physical = find(s->physical);
    u64 address = handle_of(s->range) + s->offset;
    CALL(cuMemMap, address, physical->bytes, 0, physical->handle, 0);
    LOCK();
    Resource *mapping = create(s->id, &mapping_kind, address, physical->bytes);
    mapping->store = mapping->holds[0] = retain(physical);
    physical->users++;
    UNLOCK();
}

DEFINE(set_access, Ref id; int access) {
    const Resource *mapping = find(s->id);
    int description[] = {1 /* on a device */, device, s->access == ACCESS_READ_WRITE ? 3 : s->access == ACCESS_READ};
    CALL(cuMemSetAccess, mapping->handle, mapping->bytes, PTR(description), 1);
}

DEFINE(unmap, Ref id) { release(find(s->id)); }
