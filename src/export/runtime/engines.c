/* ---- cuFFT and cuDNN. Both make the full convolution, which a kernel then crops ---- */

/* An array on the device. It has one lane if it is real, and two if complex. */
typedef struct { u64 pointer; int dtype; const u64 *size; u64 batch, lanes; } Grid;

static u64 grid_bytes(Grid grid) {
    return grid.batch * volume(grid.size) * grid.lanes * (4 << grid.dtype);
}

/* Pads, crops and converts. */
static void regrid(void (*send)(Entry *, const u64 *), Grid to, Grid from, const u64 origin[3], u64 stream) {
    u64 values[] = {to.pointer, from.pointer, to.size[0], to.size[1], to.size[2], to.batch, to.lanes,
                    from.size[0], from.size[1], from.size[2], from.batch, from.lanes, origin[0], origin[1], origin[2]};
    char name[32];
    snprintf(name, sizeof name, "regrid_%s_%s", float_name(to.dtype), float_name(from.dtype));
    launch_over(send, built_in(image_regrid_ptx, name), to.batch * volume(to.size), stream, values, COUNT(values));
}

/* Borrows the memory of `to`, and pads `from` into it. */
static Grid padded(const Job *job, Grid to, Grid from) {
    to.pointer = borrow(job, grid_bytes(to));
    regrid(aside, to, from, (u64[3]){0, 0, 0}, job->stream);
    return to;
}

static void crop(const Job *job, Grid from) {
    Grid out = {job->out, job->shape.dtype, job->extents.result, job->shape.batch, 1};
    regrid(call, out, from, job->extents.start, job->stream);
}

static Grid filter_grid(const Job *job) {
    return (Grid){device_pointer(job->filter, 0), job->shape.filter_dtype, job->shape.taps, 1, 1};
}

/* cuFFT takes the slowest axis first, and an axis of one point changes nothing. */
static u64 make_plan(void (*send)(Entry *, const u64 *), const u64 points[3], u64 batch, int dtype) {
    int size[3] = {1, 1, 1}, rank = 0, type = dtype == FLOAT_F32 ? 0x29 /* C2C */ : 0x69 /* Z2Z */;
    unsigned plan = 0;
    for (int axis = 2; axis >= 0; axis--)
        if (points[axis] > 1) size[rank++] = points[axis];
    send(&cufftPlanMany, WORDS(PTR(&plan), MAX(rank, 1), PTR(size), 0, 1, 0, 0, 1, 0, type, batch));
    return plan;
}

static const Kind plan_kind = {.entry = &cufftDestroy, .traits = IS_CHARGED, .footprint = 8 * MIB};

/* A plan's work area takes at most eight times its data. */
DEFINE(fft_plan_create, Ref id; u64 points[3], batch; int dtype) {
    u64 plan = make_plan(call, s->points, s->batch, s->dtype);
    u64 bytes = 8 * grid_bytes((Grid){0, s->dtype, s->points, s->batch, 2});
    memcpy(create(s->id, &plan_kind, plan, bytes)->points, s->points, sizeof s->points);
}

DEFINE(fft_plan_destroy, Ref id) { release(find(s->id)); }

/* Gives the points in each transform. */
static u64 convolve_by_cufft(const Job *job, Ref kept) {
    const Shape *shape = &job->shape;
    Entry *execute = shape->dtype == FLOAT_F32 ? &cufftExecC2C : &cufftExecZ2Z;
    u64 points[3] = {1, 1, 1}, stream = job->stream, forward = -1, inverse = 1;
    Grid filter = filter_grid(job), transform = {0, shape->dtype, points, shape->batch, 2};
    for (int axis = 0; axis < 3; axis++)
        while (points[axis] < job->extents.full[axis]) points[axis] *= 2;
#if USES(fft_plan_create)
    if (kept) memcpy(points, find(kept)->points, sizeof points);
#endif
    u64 plan = kept ? handle_of(kept) : make_plan(aside, points, shape->batch, shape->dtype);
    ASIDE(cufftSetStream, plan, stream);
    Grid a = padded(job, transform, (Grid){job->signal, shape->dtype, shape->points, shape->batch, 1});
    ASIDE(*execute, plan, a.pointer, a.pointer, forward);
    Grid b = padded(job, transform, filter);
    ASIDE(*execute, plan, b.pointer, b.pointer, forward);
    u64 values[] = {a.pointer, b.pointer, shape->batch * volume(points), volume(points)};
    u64 multiply = built_in(image_regrid_ptx, shape->dtype == FLOAT_F32 ? "multiply_f32" : "multiply_f64");
    launch_over(aside, multiply, values[2], stream, values, COUNT(values));
    ASIDE(*execute, plan, a.pointer, a.pointer, inverse);
    crop(job, a);
    give_back(job, (u64[]){a.pointer, b.pointer}, 2);
    if (!kept) CALL(cuStreamSynchronize, stream), CALL(cufftDestroy, plan);
    return volume(points);
}

/* Each thread has a handle of its own, which must not outlive it or the context. */
static void drop_cudnn(void) {
    if (self->cudnn) ASIDE(cudnnDestroy, self->cudnn);
    self->cudnn = 0;
}

/* A batch, one channel, and the slowest axis first. */
static void cudnn_size(int out[5], u64 batch, const u64 size[3], int axes) {
    out[0] = batch, out[1] = 1;
    for (int i = 0; i < axes; i++) out[2 + i] = size[axes - 1 - i];
}

static u64 describe_tensor(const Shape *shape, const u64 points[3], int axes) {
    int size[5], strides[5] = {1, 1, 1, 1, 1};
    u64 tensor = 0;
    cudnn_size(size, shape->batch, points, axes);
    for (int i = axes; i >= 0; i--) strides[i] = strides[i + 1] * size[i + 1];
    ASIDE(cudnnCreateTensorDescriptor, PTR(&tensor));
    ASIDE(cudnnSetTensorNdDescriptor, tensor, shape->dtype, axes + 2, PTR(size), PTR(strides));
    return tensor;
}

typedef struct { u64 x, y, w, convolution; } Descriptors;

static Descriptors describe_to_cudnn(const Job *job) {
    const Shape *shape = &job->shape;
    int axes = job->extents.full[2] == 1 ? 2 : 3, size[5], padding[3], ones[3] = {1, 1, 1};
    Descriptors d = {.x = describe_tensor(shape, shape->points, axes)};
    d.y = describe_tensor(shape, job->extents.full, axes);
    cudnn_size(size, 1, shape->taps, axes);
    for (int i = 0; i < axes; i++) padding[i] = size[2 + i] - 1;
    ASIDE(cudnnCreateFilterDescriptor, PTR(&d.w));
    ASIDE(cudnnSetFilterNdDescriptor, d.w, shape->dtype, 0 /* NCHW */, axes + 2, PTR(size));
    ASIDE(cudnnCreateConvolutionDescriptor, PTR(&d.convolution));
    ASIDE(cudnnSetConvolutionNdDescriptor, d.convolution, axes, PTR(padding), PTR(ones), PTR(ones), 0, shape->dtype);
    ASIDE(cudnnSetConvolutionMathType, d.convolution, 3 /* FMA_MATH */);
    return d;
}

static void convolve_by_cudnn(const Job *job) {
    const Shape *shape = &job->shape;
    const u64 stream = job->stream, algorithm = 0 /* IMPLICIT_GEMM */;
    Grid filter = filter_grid(job), full = {0, shape->dtype, job->extents.full, shape->batch, 1};
    Descriptors d = describe_to_cudnn(job);
    union { float f32; double f64; } one = {.f64 = 1}, zero = {.f64 = 0};
    u64 bytes = 0;
    if (shape->dtype == FLOAT_F32) one.f32 = 1;
    if (!self->cudnn) ASIDE(cudnnCreate, PTR(&self->cudnn));
    ASIDE(cudnnSetStream, self->cudnn, stream);
    ASIDE(cudnnGetConvolutionForwardWorkspaceSize, self->cudnn, d.x, d.w, d.convolution, d.y, algorithm, PTR(&bytes));
    if (bytes > MEMORY_BUDGET - MIN(MEMORY_BUDGET, held.memory + grid_bytes(full)))
        GIVE_UP("cuDNN's workspace of %llu bytes does not fit the budget", bytes);
    u64 workspace = borrow(job, bytes + 256);
    full.pointer = borrow(job, grid_bytes(full));
    filter = padded(job, (Grid){0, shape->dtype, shape->taps, 1, 1}, filter);
    ASIDE(cudnnConvolutionForward, self->cudnn, PTR(&one), d.x, job->signal, d.w, filter.pointer, d.convolution,
          algorithm, workspace, bytes, PTR(&zero), d.y, full.pointer);
    crop(job, full);
    give_back(job, (u64[]){workspace, full.pointer, filter.pointer}, 3);
    CALL(cudnnDestroyTensorDescriptor, d.x);
    CALL(cudnnDestroyTensorDescriptor, d.y);
    CALL(cudnnDestroyFilterDescriptor, d.w);
    CALL(cudnnDestroyConvolutionDescriptor, d.convolution);
}
