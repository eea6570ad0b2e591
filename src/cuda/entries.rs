//! The list of entry points. The table, the trace and the simulator's exports all come from it.

/// Hands every entry point to the macro `$then`, as `Library name(parameter: type, …);`.
///
/// Each returns a plain `int`. Handles and untyped pointers are `Handle`, device addresses `u64`,
/// and C enums `i32`, so that no value that a driver invents can be invalid in Rust. `Handle` and
/// cudarc's `sys` must be in scope where the types are used.
#[doc(hidden)]
#[macro_export]
macro_rules! with_entry_points {
    ($then:ident) => {
        $then! {
            Cuda cuInit(flags: u32);
            Cuda cuDriverGetVersion(version: *mut i32);
            Cuda cuDeviceGetCount(count: *mut i32);
            Cuda cuDeviceGet(device: *mut i32, ordinal: i32);
            Cuda cuDeviceGetName(name: *mut u8, length: i32, device: i32);
            Cuda cuDeviceGetAttribute(value: *mut i32, attribute: i32, device: i32);
            Cuda cuDeviceTotalMem_v2(bytes: *mut usize, device: i32);

            Cuda cuCtxCreate_v2(context: *mut Handle, flags: u32, device: i32);
            Cuda cuCtxDestroy_v2(context: Handle);
            Cuda cuCtxSynchronize();
            Cuda cuCtxPushCurrent_v2(context: Handle);
            Cuda cuCtxPopCurrent_v2(context: *mut Handle);
            Cuda cuCtxSetCurrent(context: Handle);
            Cuda cuCtxGetCurrent(context: *mut Handle);
            Cuda cuDevicePrimaryCtxRetain(context: *mut Handle, device: i32);
            Cuda cuDevicePrimaryCtxRelease_v2(device: i32);

            Cuda cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
            Cuda cuMemAlloc_v2(address: *mut u64, bytes: usize);
            Cuda cuMemAllocPitch_v2(address: *mut u64, pitch: *mut usize, width: usize, height: usize, element: u32);
            Cuda cuMemFree_v2(address: u64);
            Cuda cuMemHostAlloc(pointer: *mut Handle, bytes: usize, flags: u32);
            Cuda cuMemFreeHost(pointer: Handle);
            Cuda cuMemHostRegister_v2(pointer: Handle, bytes: usize, flags: u32);
            Cuda cuMemHostUnregister(pointer: Handle);
            Cuda cuMemHostGetDevicePointer_v2(address: *mut u64, pointer: Handle, flags: u32);
            Cuda cuMemGetAddressRange_v2(base: *mut u64, bytes: *mut usize, address: u64);
            Cuda cuPointerGetAttribute(value: Handle, attribute: i32, address: u64);

            Cuda cuMemAllocAsync(address: *mut u64, bytes: usize, stream: Handle);
            Cuda cuMemAllocFromPoolAsync(address: *mut u64, bytes: usize, pool: Handle, stream: Handle);
            Cuda cuMemFreeAsync(address: u64, stream: Handle);
            Cuda cuMemPoolCreate(pool: *mut Handle, properties: *const sys::CUmemPoolProps);
            Cuda cuMemPoolDestroy(pool: Handle);
            Cuda cuMemPoolSetAttribute(pool: Handle, attribute: i32, value: Handle);
            Cuda cuMemPoolTrimTo(pool: Handle, keep: usize);

            Cuda cuMemGetAllocationGranularity(bytes: *mut usize, properties: *const sys::CUmemAllocationProp, option: i32);
            Cuda cuMemAddressReserve(address: *mut u64, bytes: usize, alignment: usize, wanted: u64, flags: u64);
            Cuda cuMemAddressFree(address: u64, bytes: usize);
            Cuda cuMemCreate(physical: *mut u64, bytes: usize, properties: *const sys::CUmemAllocationProp, flags: u64);
            Cuda cuMemRelease(physical: u64);
            Cuda cuMemMap(address: u64, bytes: usize, offset: usize, physical: u64, flags: u64);
            Cuda cuMemUnmap(address: u64, bytes: usize);
            Cuda cuMemSetAccess(address: u64, bytes: usize, access: *const sys::CUmemAccessDesc, count: usize);

            Cuda cuMemcpyHtoD_v2(to: u64, from: Handle, bytes: usize);
            Cuda cuMemcpyDtoH_v2(to: Handle, from: u64, bytes: usize);
            Cuda cuMemcpyDtoD_v2(to: u64, from: u64, bytes: usize);
            Cuda cuMemcpyHtoDAsync_v2(to: u64, from: Handle, bytes: usize, stream: Handle);
            Cuda cuMemcpyDtoHAsync_v2(to: Handle, from: u64, bytes: usize, stream: Handle);
            Cuda cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: Handle);
            Cuda cuMemcpyAsync(to: u64, from: u64, bytes: usize, stream: Handle);
            Cuda cuMemcpy2D_v2(copy: *const sys::CUDA_MEMCPY2D);
            Cuda cuMemcpy2DAsync_v2(copy: *const sys::CUDA_MEMCPY2D, stream: Handle);
            Cuda cuMemcpy3D_v2(copy: *const sys::CUDA_MEMCPY3D);
            Cuda cuMemcpy3DAsync_v2(copy: *const sys::CUDA_MEMCPY3D, stream: Handle);
            Cuda cuMemsetD8_v2(address: u64, value: u8, count: usize);
            Cuda cuMemsetD16_v2(address: u64, value: u16, count: usize);
            Cuda cuMemsetD32_v2(address: u64, value: u32, count: usize);
            Cuda cuMemsetD8Async(address: u64, value: u8, count: usize, stream: Handle);
            Cuda cuMemsetD16Async(address: u64, value: u16, count: usize, stream: Handle);
            Cuda cuMemsetD32Async(address: u64, value: u32, count: usize, stream: Handle);

            Cuda cuStreamCreate(stream: *mut Handle, flags: u32);
            Cuda cuStreamDestroy_v2(stream: Handle);
            Cuda cuStreamSynchronize(stream: Handle);
            Cuda cuStreamQuery(stream: Handle);
            Cuda cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32);
            Cuda cuEventCreate(event: *mut Handle, flags: u32);
            Cuda cuEventDestroy_v2(event: Handle);
            Cuda cuEventRecord(event: Handle, stream: Handle);
            Cuda cuEventSynchronize(event: Handle);
            Cuda cuEventQuery(event: Handle);
            Cuda cuEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle);

            Cuda cuModuleLoad(module: *mut Handle, path: *const u8);
            Cuda cuModuleLoadData(module: *mut Handle, image: Handle);
            Cuda cuModuleUnload(module: Handle);
            Cuda cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const u8);
            Cuda cuModuleGetGlobal_v2(address: *mut u64, bytes: *mut usize, module: Handle, name: *const u8);
            Cuda cuLibraryLoadData(library: *mut Handle, image: Handle, jit_options: Handle, jit_values: Handle, jit_count: u32, options: Handle, values: Handle, count: u32);
            Cuda cuLibraryUnload(library: Handle);
            Cuda cuLibraryGetKernel(kernel: *mut Handle, library: Handle, name: *const u8);
            Cuda cuKernelGetFunction(function: *mut Handle, kernel: Handle);
            Cuda cuLaunchKernel(function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32, shared: u32, stream: Handle, arguments: *mut Handle, extra: *mut Handle);

            Cuda cuStreamBeginCapture_v2(stream: Handle, mode: i32);
            Cuda cuStreamEndCapture(stream: Handle, graph: *mut Handle);
            Cuda cuGraphInstantiateWithFlags(instance: *mut Handle, graph: Handle, flags: u64);
            Cuda cuGraphLaunch(instance: Handle, stream: Handle);
            Cuda cuGraphExecDestroy(instance: Handle);
            Cuda cuGraphDestroy(graph: Handle);

            Cufft cufftGetVersion(version: *mut i32);
            Cufft cufftPlanMany(plan: *mut i32, rank: i32, size: *mut i32, in_embed: *mut i32, in_stride: i32, in_distance: i32, out_embed: *mut i32, out_stride: i32, out_distance: i32, kind: i32, batch: i32);
            Cufft cufftSetStream(plan: i32, stream: Handle);
            Cufft cufftExecC2C(plan: i32, from: u64, to: u64, direction: i32);
            Cufft cufftExecZ2Z(plan: i32, from: u64, to: u64, direction: i32);
            Cufft cufftDestroy(plan: i32);

            Cudnn cudnnGetProperty(property: i32, value: *mut i32);
            Cudnn cudnnCreate(handle: *mut Handle);
            Cudnn cudnnDestroy(handle: Handle);
            Cudnn cudnnSetStream(handle: Handle, stream: Handle);
            Cudnn cudnnCreateTensorDescriptor(tensor: *mut Handle);
            Cudnn cudnnSetTensorNdDescriptor(tensor: Handle, dtype: i32, rank: i32, size: *const i32, stride: *const i32);
            Cudnn cudnnDestroyTensorDescriptor(tensor: Handle);
            Cudnn cudnnCreateFilterDescriptor(filter: *mut Handle);
            Cudnn cudnnSetFilterNdDescriptor(filter: Handle, dtype: i32, format: i32, rank: i32, size: *const i32);
            Cudnn cudnnDestroyFilterDescriptor(filter: Handle);
            Cudnn cudnnCreateConvolutionDescriptor(convolution: *mut Handle);
            Cudnn cudnnSetConvolutionNdDescriptor(convolution: Handle, rank: i32, padding: *const i32, stride: *const i32, dilation: *const i32, mode: i32, dtype: i32);
            Cudnn cudnnSetConvolutionMathType(convolution: Handle, math: i32);
            Cudnn cudnnDestroyConvolutionDescriptor(convolution: Handle);
            Cudnn cudnnGetConvolutionForwardWorkspaceSize(handle: Handle, input: Handle, filter: Handle, convolution: Handle, output: Handle, algorithm: i32, bytes: *mut usize);
            Cudnn cudnnConvolutionForward(handle: Handle, alpha: Handle, input: Handle, x: u64, filter: Handle, w: u64, convolution: Handle, algorithm: i32, workspace: u64, workspace_bytes: usize, beta: Handle, output: Handle, y: u64);
        }
    };
}
