/* ---- Modules and kernels ---- */

/* An image as a driver takes it: aligned and ending in a NUL, or as the path of a file. */
static u64 image_address(Image *image, int as_file) {
    while (image->major && (u64)image->major != capability) image++;
    if (!image->bytes && image->is_users) return PTR("/proc/self/no-such-module");
    if (!image->bytes) GIVE_UP("no built-in cubin is for compute capability %llu", capability);
    LOCK();
    if (!image->aligned) image->aligned = memcpy(present(calloc(image->size + 8, 1)), image->bytes, image->size);
    if (as_file && !image->path[0]) {
        /* A file in memory leaves nothing behind, whatever becomes of the program. */
        int file = memfd_create("module", MFD_CLOEXEC);
        if (file < 0 || write(file, image->bytes, image->size) != (ssize_t)image->size)
            GIVE_UP("cannot make the module's file");
        snprintf(image->path, sizeof image->path, "/proc/self/fd/%d", file);
    }
    UNLOCK();
    return as_file ? PTR(image->path) : PTR(image->aligned);
}

static const Kind module_kind = {.entry = &cuModuleUnload, .footprint = 4 * MIB};

DEFINE(module_load, Ref id; Image *image; int via) {
    u64 module = 0;
    if (s->via == VIA_FILE) CALL(cuModuleLoad, PTR(&module), image_address(s->image, 1));
    else CALL(cuModuleLoadData, PTR(&module), image_address(s->image, 0));
    create(s->id, &module_kind, module, 0)->image = s->image;
}

DEFINE(module_unload, Ref id) { release(find(s->id)); }

static const Kind library_kind = {.entry = &cuLibraryUnload, .traits = OUTLIVES_CONTEXT, .footprint = 4 * MIB};

DEFINE(library_load, Ref id; Image *image) {
    u64 library = 0;
    CALL(cuLibraryLoadData, PTR(&library), image_address(s->image, 0), 0, 0, 0, 0, 0, 0);
    create(s->id, &library_kind, library, 0)->image = s->image;
}

DEFINE(library_unload, Ref id) { release(find(s->id)); }

static const Kind view_kind = {.traits = IS_VIEW};

/* A named part of `owner`, which nothing releases. */
static Resource *create_view(Ref id, u64 handle, u64 bytes, Resource *owner, const char *name) {
    Resource *view = create(id, &view_kind, handle, bytes);
    view->holds[0] = retain(owner), view->name = name;
    return view;
}

DEFINE(function_get, Ref id, module; const char *name) {
    u64 function = 0;
    CALL(cuModuleGetFunction, PTR(&function), handle_of(s->module), PTR(s->name));
    create_view(s->id, function, 0, find(s->module), s->name);
}

DEFINE(kernel_get, Ref id, library; const char *name) {
    u64 kernel = 0, function = 0;
    CALL(cuLibraryGetKernel, PTR(&kernel), handle_of(s->library), PTR(s->name));
    CALL(cuKernelGetFunction, PTR(&function), kernel);
    create_view(s->id, function, 0, find(s->library), s->name);
}

/* All look-ups of a variable share one store. A module holds its newest, and each the one before. */
DEFINE(global_get, Ref id, module; const char *name; u64 bytes) {
    Resource *module = find(s->module);
    u64 address = 0, bytes = 0;
    CALL(cuModuleGetGlobal_v2, PTR(&address), PTR(&bytes), module->handle, PTR(s->name));
    require_answer("cuModuleGetGlobal_v2", "size", bytes, s->bytes);
    LOCK();
    Resource *variable = module->holds[0];
    while (variable && strcmp(variable->name, s->name) != 0) variable = variable->holds[0];
    if (!variable) {
        variable = create_view(0, address, bytes, NULL, s->name);
        variable->holds[0] = module->holds[0], module->holds[0] = retain(variable);
    }
    require_answer("cuModuleGetGlobal_v2", "size", bytes, variable->bytes);
    create_view(s->id, address, bytes, module, s->name)->store = variable;
    UNLOCK();
}

/* A built-in kernel that has been loaded in a context. */
typedef struct Loaded { struct Loaded *next; const Image *image; u64 module, function; char name[32]; } Loaded;

/* A built-in kernel's function, which loads on its first use in the current context. */
static u64 built_in(Image *image, const char *name) {
    static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
    Resource *context = current_context();
    u64 module = 0;
    pthread_mutex_lock(&loading);
    Loaded *kernel = context->loaded;
    for (; kernel && strcmp(kernel->name, name) != 0; kernel = kernel->next)
        if (kernel->image == image) module = kernel->module;
    if (!kernel) {
        /* An expected failure would jump past the unlock. */
        int expected = self->expected;
        self->expected = 0;
        kernel = present(calloc(1, sizeof *kernel));
        if (!module) ASIDE(cuModuleLoadData, PTR(&module), image_address(image, 0));
        ASIDE(cuModuleGetFunction, PTR(&kernel->function), module, PTR(name));
        snprintf(kernel->name, sizeof kernel->name, "%s", name);
        kernel->image = image, kernel->module = module, kernel->next = context->loaded, context->loaded = kernel;
        self->expected = expected;
    }
    pthread_mutex_unlock(&loading);
    return kernel->function;
}

/* Launches a built-in kernel that makes so many results, as the step's own call or beside it. */
static void launch_over(void (*send)(Entry *, const u64 *), u64 function, u64 results, u64 stream, u64 *values, int count) {
    u64 pointers[16] = {0}, blocks = MIN(MAX((results + 255) / 256, 1), 65535);
    for (int i = 0; i < count; i++) pointers[i] = PTR(&values[i]);
    send(&cuLaunchKernel, WORDS(function, blocks, 1, 1, 256, 1, 1, 0, stream, PTR(pointers), 0));
}

/* A kernel's argument. `number` is a buffer's offset, or the bits of a scalar. */
typedef struct { Ref buffer; u64 number; int is_const; } Argument;
#define BUFFER(id, offset) {id, offset, 0}
#define CONST_BUFFER(id, offset) {id, offset, 1}
#define NUMBER(bits) {0, bits, 0}

static Span argument_span(const Argument *argument, u64 bytes) {
    return linear(find(argument->buffer), argument->number, bytes);
}

static void note_built_in(const char *name, const Argument *a, u64 stream) {
    Work work = {.effect = shadow_set, .to = argument_span(a, a[1].number), .stream = stream};
    if (strcmp(name, "fill_constant") == 0) work.source = (Source){.value = a[2].number, .width = 1};
    if (strcmp(name, "fill_random") == 0) work.source = (Source){.seed = a[2].number, .flavour = a[3].number};
    if (strcmp(name, "transpose") == 0) {
        u64 bytes = 4 * a[2].number * a[3].number;
        work.effect = shadow_transpose, work.shape = (Shape){.points = {a[2].number, a[3].number, 1}};
        work.to = argument_span(a, bytes), work.from = argument_span(a + 1, bytes);
    }
#if USES(convolution_kernel)
    if (strncmp(name, "convolve", 8) == 0) {
        /* The name ends in the two types, as in convolve3d_f64_f32. */
        const char *types = strchr(name, '_');
        int axes = name[8] == '3' ? 3 : 1;
        Shape shape = {{1, 1, 1}, {1, 1, 1}, a[4 + 2 * axes].number, a[3 + 2 * axes].number, types[2] == '6', types[6] == '6'};
        for (int i = 0; i < axes; i++) shape.points[i] = a[3 + i].number, shape.taps[i] = a[3 + axes + i].number;
        work = convolution_work(shape, argument_span(a, 0), argument_span(a + 1, 0), argument_span(a + 2, 0), stream);
    }
#endif
    submit(work);
}

static void note_users_kernel(const Resource *owner, const Argument *arguments, int count, u64 stream) {
    for (const Argument *a = arguments; a < arguments + count; a++)
        if (a->buffer && !a->is_const)
            submit((Work){.effect = shadow_forget, .to = linear(find(a->buffer), 0, find(a->buffer)->bytes), .stream = stream});
    for (Resource *variable = owner->holds[0]; variable; variable = variable->holds[0])
        submit((Work){.effect = shadow_forget, .to = linear(variable, 0, variable->bytes), .stream = stream});
}

/* A user's cubin may take more than it is given, and then the driver reads zeros. */
#define SPARE_PARAMETERS 4096

DEFINE(launch, Ref function, module, stream; const char *kernel; Image *image; u64 grid[3], block[3], shared;
       int count; Argument args[MAX_ARGUMENTS]) {
    const Resource *owner = s->function ? find(s->function)->holds[0] : s->module ? find(s->module) : NULL;
    int is_users = owner && owner->image->is_users, room = s->count + (is_users ? SPARE_PARAMETERS : 1);
    u64 function = handle_of(s->function), stream = handle_of(s->stream), values[room], pointers[room];
    if (s->module)
        (self->due == CUDA_ERROR_NOT_FOUND ? call : aside)(&cuModuleGetFunction, WORDS(PTR(&function), owner->handle, PTR(s->kernel)));
    for (int i = 0; i < room; i++) values[i] = 0, pointers[i] = PTR(&values[MIN(i, s->count)]);
    for (int n = 0; n < s->count; n++) {
        int i = is_users ? n : s->count - 1 - n;
        u64 number = s->args[i].number, start = is_users ? 0 : number;
        values[i] = s->args[i].buffer ? device_pointer(find(s->args[i].buffer), start) + number - start : number;
    }
    if (is_users && is_simulated) GIVE_UP("the simulator cannot run your own kernel");
    if (!owner) function = built_in(s->image, s->kernel);
    CALL(cuLaunchKernel, function, s->grid[0], s->grid[1], s->grid[2], s->block[0], s->block[1], s->block[2],
         s->shared, stream, PTR(pointers), 0);
#if USES(check)
    if (!is_users) note_built_in(s->function ? find(s->function)->name : s->kernel, s->args, stream);
#if USES(user_image)
    else note_users_kernel(owner, s->args, s->count, stream);
#endif
#endif
}
