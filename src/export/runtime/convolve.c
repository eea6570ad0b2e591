/* ---- Convolution ---- */

/* Made before the first step, so that it cannot take the address of a freed filter. */
static u64 staging;

/* A convolution with the device pointers of its signal and result. */
typedef struct { Shape shape; Extents extents; u64 signal, out, stream, filter_bytes; Resource *filter; int scratch; } Job;

static const char *float_name(int dtype) {
    return dtype == FLOAT_F32 ? "f32" : "f64";
}

/* Memory for the length of a step. */
static u64 borrow(const Job *job, u64 bytes) {
    u64 address = 0;
#if USES(SCRATCH_DEVICE)
    if (job->scratch == SCRATCH_DEVICE) {
        ASIDE(cuMemAlloc_v2, PTR(&address), bytes);
        return address;
    }
#endif
    ASIDE(cuMemAllocAsync, PTR(&address), bytes, job->stream);
    return address;
}

static void give_back(const Job *job, const u64 *addresses, int count) {
#if USES(SCRATCH_DEVICE)
    if (job->scratch == SCRATCH_DEVICE) {
        CALL(cuStreamSynchronize, job->stream);
        for (int i = 0; i < count; i++) CALL(cuMemFree_v2, addresses[i]);
        return;
    }
#endif
    for (int i = 0; i < count; i++) CALL(cuMemFreeAsync, addresses[i], job->stream);
}

static int is_line(const Shape *shape) {
    return volume(shape->points) == shape->points[0] && volume(shape->taps) == shape->taps[0];
}

static const char *direct_kernel(const Shape *shape, char name[32]) {
    snprintf(name, 32, "convolve%s_%s_%s", is_line(shape) ? "" : "3d", float_name(shape->dtype),
             float_name(shape->filter_dtype));
    return name;
}

/* With no function, by the built-in kernel. */
static void launch_direct(const Job *job, u64 function, u64 filter) {
    u64 values[11] = {job->out, job->signal, filter};
    int axes = is_line(&job->shape) ? 1 : 3;
    char name[32];
    for (int i = 0; i < axes; i++) values[3 + i] = job->shape.points[i], values[3 + axes + i] = job->shape.taps[i];
    values[3 + 2 * axes] = job->shape.mode, values[4 + 2 * axes] = job->shape.batch;
    if (!function) function = built_in(image_convolve_ptx, direct_kernel(&job->shape, name));
    launch_over(call, function, job->shape.batch * volume(job->extents.result), job->stream, values, 5 + 2 * axes);
}

/* This copy is the step's own call if the driver is to refuse the filter. */
static void stage_filter(const Job *job, u64 to, int is_async) {
    (self->due == CUDA_ERROR_INVALID_VALUE ? call : aside)(
        copy_entry(IS_ON_HOST(job->filter), 0, is_async), WORDS(to, guarded(job->filter, 0), job->filter_bytes, job->stream));
}

static void convolve_staged(const Job *job, int may_stand) {
    int stands = may_stand && job->filter_bytes <= STAGING_BYTES && self == lanes && current_context() == &own_context;
    u64 stage = stands ? staging : borrow(job, job->filter_bytes);
    stage_filter(job, stage, !stands);
    launch_direct(job, 0, stage);
    if (!stands) give_back(job, &stage, 1);
}

static void convolve_through_slot(const Job *job, Resource *slot) {
    u64 function = 0;
    char name[32];
    ASIDE(cuModuleGetFunction, PTR(&function), slot->holds[0]->handle, PTR(direct_kernel(&job->shape, name)));
    stage_filter(job, slot->handle, 1);
    launch_direct(job, function, 0);
#if USES(check)
    submit((Work){.effect = shadow_copy, .to = linear(slot, 0, job->filter_bytes),
                  .from = linear(job->filter, 0, job->filter_bytes), .stream = job->stream});
#endif
}

static u64 convolve_by_cufft(const Job *job, Ref plan);

static void convolve_by_cudnn(const Job *job);

DEFINE(convolve, Ref signal, filter, out, slot, plan, stream; u64 points[3], taps[3], batch;
       int mode, dtype, filter_dtype, engine, staged, scratch) {
    Shape shape = {{s->points[0], s->points[1], s->points[2]}, {s->taps[0], s->taps[1], s->taps[2]},
                   s->batch, s->mode, s->dtype, s->filter_dtype};
    Job job = {.shape = shape, .extents = extents_of(&shape), .stream = handle_of(s->stream), .filter = find(s->filter),
               .filter_bytes = volume(s->taps) * (4 << s->filter_dtype), .scratch = s->scratch};
    u64 transformed = 0;
    job.signal = device_pointer(find(s->signal), 0);
    job.out = device_pointer(find(s->out), 0);
#if USES(ENGINE_CUFFT)
    if (s->engine == ENGINE_CUFFT) transformed = convolve_by_cufft(&job, s->plan);
#endif
#if USES(ENGINE_CUDNN)
    if (s->engine == ENGINE_CUDNN) convolve_by_cudnn(&job);
#endif
#if USES(slot)
    if (s->slot) convolve_through_slot(&job, find(s->slot));
#endif
#if USES(ENGINE_DIRECT)
    if (s->engine == ENGINE_DIRECT && !s->slot && s->staged) convolve_staged(&job, !s->stream);
    if (s->engine == ENGINE_DIRECT && !s->staged) launch_direct(&job, 0, device_pointer(job.filter, 0));
#endif
#if USES(check)
    Work work = convolution_work(shape, linear(find(s->out), 0, 0), linear(find(s->signal), 0, 0),
                                 linear(job.filter, 0, 0), job.stream);
    work.engine = s->engine, work.transformed = transformed;
    submit(work);
#endif
}
