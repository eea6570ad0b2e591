//! The structures that some entry points take, in cudarc's types.

use cudarc::driver::sys::{self, CUmemAccess_flags, CUmemorytype};

/// The structures that describe one GPU, as pools and virtual memory want them.
pub struct Structures {
    pub pool: sys::CUmemPoolProps,
    pub physical: sys::CUmemAllocationProp,
    /// Read and write, read, and none.
    pub access: [sys::CUmemAccessDesc; 3],
}

// SAFETY: the only pointers in these are for Windows, and stay null.
unsafe impl Send for Structures {}

impl Structures {
    pub fn new(device: i32) -> Self {
        let location = sys::CUmemLocation {
            type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
            id: device,
        };
        // SAFETY: both are plain C structures, and zero is a member of each enum in them.
        let (mut pool, mut physical): (sys::CUmemPoolProps, sys::CUmemAllocationProp) =
            unsafe { std::mem::zeroed() };
        let pinned = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        (pool.allocType, pool.location, physical.type_, physical.location) =
            (pinned, location, pinned, location);
        let flags = [
            CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
            CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READ,
            CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_NONE,
        ];
        Self { pool, physical, access: flags.map(|flags| sys::CUmemAccessDesc { location, flags }) }
    }
}

/// One end of a 2-D or 3-D copy.
#[derive(Clone, Copy, Debug)]
pub struct BoxEnd {
    pub address: u64,
    pub is_host: bool,
    pub origin: [u64; 3],
    pub pitch: u64,
    pub height: u64,
}

impl BoxEnd {
    fn memory(self) -> (CUmemorytype, *mut std::ffi::c_void, u64) {
        match self.is_host {
            true => (
                CUmemorytype::CU_MEMORYTYPE_HOST,
                std::ptr::with_exposed_provenance_mut(self.address as usize),
                0,
            ),
            false => (CUmemorytype::CU_MEMORYTYPE_DEVICE, std::ptr::null_mut(), self.address),
        }
    }
}

/// The copy of a rectangle from the first end to the second.
pub fn copy_2d(ends: [BoxEnd; 2], size: [u64; 3]) -> sys::CUDA_MEMCPY2D {
    macro_rules! same_as_3d {
        ($($field:ident)*) => {{
            let deep = copy_3d(ends, size);
            sys::CUDA_MEMCPY2D { $($field: deep.$field),* }
        }};
    }
    same_as_3d!(
        srcXInBytes srcY srcMemoryType srcHost srcDevice srcArray srcPitch
        dstXInBytes dstY dstMemoryType dstHost dstDevice dstArray dstPitch WidthInBytes Height
    )
}

/// The copy of a box from the first end to the second.
pub fn copy_3d([from, to]: [BoxEnd; 2], size: [u64; 3]) -> sys::CUDA_MEMCPY3D {
    let (source, target) = (from.memory(), to.memory());
    sys::CUDA_MEMCPY3D {
        srcXInBytes: from.origin[0] as usize,
        srcY: from.origin[1] as usize,
        srcZ: from.origin[2] as usize,
        srcLOD: 0,
        srcMemoryType: source.0,
        srcHost: source.1,
        srcDevice: source.2,
        srcArray: std::ptr::null_mut(),
        reserved0: std::ptr::null_mut(),
        srcPitch: from.pitch as usize,
        srcHeight: from.height as usize,
        dstXInBytes: to.origin[0] as usize,
        dstY: to.origin[1] as usize,
        dstZ: to.origin[2] as usize,
        dstLOD: 0,
        dstMemoryType: target.0,
        dstHost: target.1,
        dstDevice: target.2,
        dstArray: std::ptr::null_mut(),
        reserved1: std::ptr::null_mut(),
        dstPitch: to.pitch as usize,
        dstHeight: to.height as usize,
        WidthInBytes: size[0] as usize,
        Height: size[1] as usize,
        Depth: size[2] as usize,
    }
}
