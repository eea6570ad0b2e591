/* ---- Filling, copying and checking ---- */

#define IS_ON_HOST(buffer) (((buffer)->kind->traits & IS_HOST) != 0)

/* Pageable memory that uploads come from and checks read into. */
static u8 *scratch_of(u64 bytes) {
    if (self->scratch_bytes < bytes) {
        free(self->scratch);
        self->scratch = present(malloc(self->scratch_bytes = bytes));
    }
    return self->scratch;
}

static u8 *host_bytes(const Resource *buffer, u64 offset) {
    if (!buffer->handle && buffer->bytes) FAIL("wrong-data", "cuMemHostAlloc succeeded, but gave a null pointer");
    return HOST(buffer->handle + offset);
}

/* One end of a CUDA_MEMCPY3D. */
typedef struct { u64 x, y, z, level; int type; u64 host, device, array, reserved, pitch, height; } BoxEnd;

static BoxEnd box_end(u64 address, int is_host, const u64 origin[3], u64 pitch, u64 height) {
    return (BoxEnd){.x = origin[0], .y = origin[1], .z = origin[2], .type = is_host ? 1 : 2,
                    .host = is_host ? address : 0, .device = is_host ? 0 : address, .pitch = pitch, .height = height};
}

static void copy_flat(Entry *entry, BoxEnd from, BoxEnd to, const u64 size[3], u64 stream) {
    struct { struct { u64 x, y; int type; u64 host, device, array, pitch; } from, to; u64 width, height; } copy = {
        {from.x, from.y, from.type, from.host, from.device, 0, from.pitch},
        {to.x, to.y, to.type, to.host, to.device, 0, to.pitch}, size[0], size[1]};
    CALL(*entry, PTR(&copy), stream);
}

/* Copies between host memory and a buffer on the device. */
static void transfer(const Resource *buffer, u64 offset, u8 *host, u64 bytes, int is_upload) {
#if USES(alloc_pitched)
    if (buffer->width) {
        const u64 origin[3] = {0, 0, 0}, size[3] = {buffer->width, bytes / buffer->width, 1};
        BoxEnd near = box_end(PTR(host), 1, origin, buffer->width, size[1]);
        BoxEnd far = box_end(buffer->handle, 0, origin, buffer->pitch, size[1]);
        copy_flat(&cuMemcpy2D_v2, is_upload ? near : far, is_upload ? far : near, size, 0);
        return;
    }
#endif
    if (is_upload) CALL(cuMemcpyHtoD_v2, guarded(buffer, offset), PTR(host), bytes);
    else CALL(cuMemcpyDtoH_v2, PTR(host), buffer->handle + offset, bytes);
}

static void upload(Resource *buffer, u64 offset, u64 bytes, Source source) {
    if (bytes == 0) return;
    u8 *host = IS_ON_HOST(buffer) ? host_bytes(buffer, offset) : scratch_of(bytes);
    write_source(&source, host, bytes);
    if (!IS_ON_HOST(buffer)) transfer(buffer, offset, host, bytes, 1);
#if USES(check)
    submit((Work){.effect = shadow_set, .to = linear(buffer, offset, bytes), .source = source,
                  .stream = IS_ON_HOST(buffer) ? ON_HOST : 0});
#endif
}

DEFINE(fill, Ref id; Maybe seed; int dtype) {
    Resource *buffer = find(s->id);
    upload(buffer, 0, buffer->bytes, seeded(s->seed, s->dtype));
}

DEFINE(write, Ref id; struct { const char *bytes; u64 size; } values; int dtype; u64 offset) {
    upload(find(s->id), s->offset, s->values.size, (Source){.bytes = s->values.bytes});
}

DEFINE(memset, Ref id, stream; u64 value, offset; Maybe bytes; int dtype) {
    static Entry *const entries[][2] = {{&cuMemsetD8_v2, &cuMemsetD8Async},
                                        {&cuMemsetD16_v2, &cuMemsetD16Async},
                                        {&cuMemsetD32_v2, &cuMemsetD32Async}};
    Resource *buffer = find(s->id);
    Source source = {.value = s->value, .width = 1 << s->dtype};
    u64 count = OR(s->bytes, rest_of(buffer, s->offset)) / source.width, bytes = count * source.width;
    int is_pageable = IS_ON_HOST(buffer) && !(buffer->kind->traits & IS_PINNED);
    if (is_pageable && !s->stream && !registration_at(buffer, s->offset, bytes)) {
        upload(buffer, s->offset, bytes, source);
        return;
    }
    CALL(*entries[s->dtype][s->stream != 0], device_pointer(buffer, s->offset), s->value, count, handle_of(s->stream));
#if USES(check)
    submit((Work){.effect = shadow_set, .to = linear(buffer, s->offset, bytes), .source = source,
                  .stream = handle_of(s->stream)});
#endif
}

static Entry *copy_entry(int from_host, int to_host, int is_async) {
    if (from_host && to_host) return &cuMemcpyAsync;
    if (from_host) return is_async ? &cuMemcpyHtoDAsync_v2 : &cuMemcpyHtoD_v2;
    if (to_host) return is_async ? &cuMemcpyDtoHAsync_v2 : &cuMemcpyDtoH_v2;
    return is_async ? &cuMemcpyDtoDAsync_v2 : &cuMemcpyDtoD_v2;
}

DEFINE(copy, Ref from, to, stream; Maybe bytes; u64 from_offset, to_offset) {
    Resource *from = find(s->from), *to = find(s->to);
    u64 bytes = OR(s->bytes, MIN(rest_of(from, s->from_offset), rest_of(to, s->to_offset)));
    u64 stream = IS_ON_HOST(from) && IS_ON_HOST(to) && !s->stream ? ON_HOST : handle_of(s->stream);
    if (stream != ON_HOST) {
        u64 source = guarded(from, s->from_offset), target = guarded(to, s->to_offset);
        CALL(*copy_entry(IS_ON_HOST(from), IS_ON_HOST(to), s->stream != 0), target, source, bytes, stream);
    } else if (bytes > 0) {
        memmove(host_bytes(to, s->to_offset), host_bytes(from, s->from_offset), bytes);
    }
#if USES(check)
    submit((Work){.effect = shadow_copy, .to = linear(to, s->to_offset, bytes),
                  .from = linear(from, s->from_offset, bytes), .stream = stream});
#endif
}

/* How a 2-D or 3-D copy sees a buffer. A pitched one has the driver's pitch instead. */
typedef struct { Ref id; u64 origin[3], pitch, height; } Side;

static BoxEnd end_of(const Side *side) {
    const Resource *buffer = find(side->id);
    return box_end(buffer->handle, IS_ON_HOST(buffer), side->origin, buffer->width ? buffer->pitch : side->pitch,
                   side->height);
}

static Span span_of(const Side *side, const u64 size[3]) {
    Resource *buffer = find(side->id);
    u64 pitch = buffer->width ? buffer->width : side->pitch, slice = pitch * side->height;
    return (Span){buffer->store, side->origin[0] + side->origin[1] * pitch + side->origin[2] * slice,
                  {size[0], size[1], size[2]}, {pitch, slice}};
}

static void copy_box(const Side *from, const Side *to, const u64 size[3], Ref stream, int is_flat) {
    struct { BoxEnd from, to; u64 size[3]; } copy = {end_of(from), end_of(to), {size[0], size[1], size[2]}};
    if (is_flat) copy_flat(stream ? &cuMemcpy2DAsync_v2 : &cuMemcpy2D_v2, copy.from, copy.to, size, handle_of(stream));
    else CALL(*(stream ? &cuMemcpy3DAsync_v2 : &cuMemcpy3D_v2), PTR(&copy), handle_of(stream));
#if USES(check)
    submit((Work){.effect = shadow_copy, .to = span_of(to, size), .from = span_of(from, size), .stream = handle_of(stream)});
#endif
}

/* Within the device, cuMemcpy2D may refuse any pitch that cuMemAllocPitch did not choose. */
DEFINE(copy_2d, Side from, to; u64 size[3]; Ref stream) {
    const Resource *from = find(s->from.id), *to = find(s->to.id);
    copy_box(&s->from, &s->to, s->size, s->stream, IS_ON_HOST(from) || IS_ON_HOST(to) || (from->width && to->width));
}

DEFINE(copy_3d, Side from, to; u64 size[3]; Ref stream) { copy_box(&s->from, &s->to, s->size, s->stream, 0); }

/* The scratch memory may hold the very bytes that are due, from the upload, so it is spoilt first. */
static u8 *read_back(Resource *buffer) {
    const u8 *tags = plane(buffer->store, TAGS), *first = memchr(tags, EXACT, buffer->bytes);
    u8 poison = first && plane(buffer->store, DUE)[first - tags] == 0xfd ? 0xfb : 0xfd;
    u8 *found = memset(scratch_of(buffer->bytes + 64), poison, buffer->bytes + 64);
    transfer(buffer, 0, found, buffer->bytes, 0);
    for (int i = 0; i < 64; i++)
        if (found[buffer->bytes + i] != poison) FAIL("wrong-data", "the read wrote past the end of its destination");
    note_finished(0);
    return found;
}

DEFINE(check, Ref id) {
    Resource *buffer = find(s->id);
    char difference[128];
    if (buffer->bytes == 0) return;
    const u8 *found = IS_ON_HOST(buffer) ? host_bytes(buffer, 0) : read_back(buffer);
    u64 at = first_wrong(buffer->store, found, buffer->bytes, difference);
    if (at == buffer->bytes) return;
    /* If the byte reads differently by itself, the read was at fault. */
    u8 again = found[at];
    if (!IS_ON_HOST(buffer) && !buffer->width) {
        again = ~again;
        if (attempt(&cuMemcpyDtoH_v2, WORDS(PTR(&again), buffer->handle + at, 1))) again = found[at];
    }
    FAIL("wrong-data", "byte %llu holds %s; the buffer was last written in step %d%s", at, difference,
         buffer->store->writer, again != found[at] ? ", but a second read gave another value" : "");
}
