/* ---- Contexts ---- */

/* Ends all that belongs to a context that has ended. */
static void empty_context(Resource *context) {
    LOCK();
    for (Loaded *kernel; (kernel = context->loaded); free(kernel)) context->loaded = kernel->next;
    for (Resource *r = own_context.older, *older; r != &own_context; r = older) {
        older = r->older;
#if USES(check)
        /* Nothing promises that a plain copy into memory that outlives the context has finished. */
        if (r->store->written_in == context && r->store->settled == context->settled) drop_shadow(r->store);
#endif
        if (r->context == context) end_life(r);
    }
    UNLOCK();
}

static void make_staging(void) {
    ASIDE(cuMemAlloc_v2, PTR(&staging), STAGING_BYTES);
}

DEFINE(context_reset, char nothing) {
#if USES(ENGINE_CUDNN)
    drop_cudnn();
#endif
    CALL(cuCtxDestroy_v2, own_context.handle);
    CALL(cuCtxCreate_v2, PTR(&own_context.handle), 0, device);
    empty_context(&own_context);
#if USES(array_create, block_alloc)
    arrays.cache = NULL;
#endif
#if USES(staging)
    make_staging();
#endif
}

static void destroy_context(Resource *context) {
    CALL(cuCtxDestroy_v2, context->handle);
    if (current_context() == context) self->context_count--;
    empty_context(context);
    end_life(context);
}

static const Kind context_kind = {
    .release = destroy_context, .traits = IS_CONTEXT | OUTLIVES_CONTEXT, .footprint = 1024 * MIB};

DEFINE(context_create, Ref id) {
    u64 context = 0;
    CALL(cuCtxCreate_v2, PTR(&context), 0, device);
    Resource *created = create(s->id, &context_kind, context, 0);
    self->contexts[self->context_count++] = created;
}

DEFINE(context_destroy, Ref id) { release(find(s->id)); }

static Resource *primary_context;

static void release_primary(Resource *context) {
    CALL(cuDevicePrimaryCtxRelease_v2, device);
    LOCK();
    if (--context->users == 0) primary_context = NULL, empty_context(context), end_life(context);
    UNLOCK();
}

static const Kind primary_kind = {
    .release = release_primary, .traits = IS_CONTEXT | OUTLIVES_CONTEXT, .footprint = 1024 * MIB};

DEFINE(primary_retain, Ref id) {
    u64 context = 0;
    CALL(cuDevicePrimaryCtxRetain, PTR(&context), device);
    LOCK();
    if (!primary_context) primary_context = create(s->id, &primary_kind, context, 0);
    require_answer("cuDevicePrimaryCtxRetain", "primary context", context, primary_context->handle);
    bind_id(s->id, primary_context);
    primary_context->users++;
    UNLOCK();
}

DEFINE(primary_release, Ref id) { release(find(s->id)); }

static void push_context(Resource *context) {
    CALL(cuCtxPushCurrent_v2, context->handle);
    self->contexts[self->context_count++] = context;
}

DEFINE(context_push, Ref id) { push_context(find(s->id)); }

static u64 pop_context(void) {
    u64 popped = 0;
    CALL(cuCtxPopCurrent_v2, PTR(&popped));
    self->context_count--;
    return popped;
}

DEFINE(context_pop, char nothing) {
    const Resource *due = current_context();
    u64 popped = pop_context();
    require_answer("cuCtxPopCurrent_v2", "popped context", popped, due->handle);
}

DEFINE(device_query, char nothing) { query_devices(-1); }

/* Leaves the program's own context alone on the stack, and waits for the work in all the others. */
static void restore_contexts(void) {
    while (self->context_count > (self->contexts[0] == &own_context)) pop_context();
    if (self->context_count == 0) push_context(&own_context);
    for (Resource *r = own_context.older; r != &own_context; r = r->older)
        if (r->kind->traits & IS_CONTEXT) push_context(r), CALL(cuCtxSynchronize, 0), pop_context();
}
