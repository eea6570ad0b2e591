//! Modules, libraries and the built-in kernels. Inputs are small whole numbers, so that every
//! result is exact in any order of adding.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;

use cushake::cuda::Entry::*;

use crate::probe::{Case, LEGACY, Probe, at, cases, image, into};

pub const CASES: &[Case] = cases![
    each_form_loads_from_memory_and_from_a_file,
    a_users_ptx_has_its_names,
    a_library_serves_each_context,
    random_fills,
    line_convolutions,
    a_filter_in_constant_memory,
    volume_convolutions,
    regridding_and_multiplying,
];

pub const USERS_PTX: &std::ffi::CStr = c".version 6.0\n.target sm_50\n.address_size 64
.visible .global .align 4 .u32 counters[3];
.visible .entry nothing() { ret; }\n";

pub fn major(p: &Probe) -> u32 {
    let mut major = 0u32;
    p.ok(cuDeviceGetAttribute, &[into(&mut major), 75, 0]);
    major
}

/// A copy that is aligned as a driver may need, and ends in a NUL.
pub fn aligned(image: &[u8]) -> Vec<u64> {
    let mut words = vec![0u64; image.len() / 8 + 1];
    bytemuck::cast_slice_mut(&mut words)[..image.len()].copy_from_slice(image);
    words
}

/// Whole numbers from -5 to 5.
pub fn small_numbers<T: From<i8>>(count: u64) -> Vec<T> {
    (0..count).map(|index| T::from(((index * index + index / 3) % 11) as i8 - 5)).collect()
}

/// The expanded convolution, by its definition, cropped to `sizes` from `start` on.
pub fn convolved(
    signal: [u64; 3],
    filter: [u64; 3],
    batch: u64,
    start: [u64; 3],
    sizes: [u64; 3],
) -> Vec<f64> {
    let count = |[x, y, z]: [u64; 3]| x * y * z;
    let place = |index: u64, [x, y, z]: [u64; 3]| [index % x, index / x % y, index / x / y % z];
    let mut result = vec![0.0; (count(sizes) * batch) as usize];
    let weights = small_numbers::<f64>(count(filter));
    for (i, value) in (0..).zip(small_numbers::<f64>(count(signal) * batch)) {
        for (k, weight) in (0..).zip(&weights) {
            let sum = |axis: usize| place(i, signal)[axis] + place(k, filter)[axis];
            let [x, y, z] = [0, 1, 2].map(|axis| sum(axis).wrapping_sub(start[axis]));
            if x < sizes[0] && y < sizes[1] && z < sizes[2] {
                let item = i / count(signal);
                result[(((item * sizes[2] + z) * sizes[1] + y) * sizes[0] + x) as usize] +=
                    value * weight;
            }
        }
    }
    result
}

/// The result in the default, expanded or FIR mode.
fn convolved_in(mode: u64, signal: [u64; 3], filter: [u64; 3], batch: u64) -> Vec<f64> {
    let start = filter.map(|taps| if mode == 0 { taps / 2 } else { 0 });
    let sizes = [0, 1, 2].map(|axis| signal[axis] + if mode == 1 { filter[axis] - 1 } else { 0 });
    convolved(signal, filter, batch, start, sizes)
}

fn transposes(p: &Probe, function: u64) {
    let (input, out) = (p.upload::<u32>(&[1, 2, 3, 4, 5, 6]), p.upload(&[0u32; 6]));
    p.launch(function, LEGACY, &[out, input, 2, 3]);
    p.holds::<u32>(out, &[1, 4, 2, 5, 3, 6]);
}

fn each_form_loads_from_memory_and_from_a_file(p: &Probe) {
    let (image, file) = (image("transpose"), tempfile::NamedTempFile::new().unwrap());
    let path = CString::new(file.path().as_os_str().as_bytes()).unwrap();
    for form in [image.ptx, image.fatbin, image.cubin(major(p)).expect("a cubin for this GPU")] {
        std::fs::write(&file, form).unwrap();
        let copy = aligned(form);
        for module in
            [p.make(cuModuleLoadData, &[at(&copy[..])]), p.make(cuModuleLoad, &[at(&*path)])]
        {
            transposes(p, p.function(module, c"transpose"));
            p.ok(cuModuleUnload, &[module]);
        }
    }
}

fn a_users_ptx_has_its_names(p: &Probe) {
    let (module, mut bytes) = (p.make(cuModuleLoadData, &[at(USERS_PTX)]), 0u64);
    p.expect("one handle", p.function(module, c"nothing") == p.function(module, c"nothing"), true);
    let counters = p.make(cuModuleGetGlobal_v2, &[into(&mut bytes), module, at(c"counters")]);
    p.expect("the size", bytes, 12);
    p.holds(counters, &[0u32; 3]);
    p.ok(cuModuleUnload, &[module]);
}

fn a_library_serves_each_context(p: &Probe) {
    let copy = aligned(image("transpose").fatbin);
    let library =
        p.in_new_context(|_| p.make(cuLibraryLoadData, &[at(&copy[..]), 0, 0, 0, 0, 0, 0]));
    let kernel = p.make(cuLibraryGetKernel, &[library, at(c"transpose")]);
    p.in_new_context(|_| transposes(p, p.make(cuKernelGetFunction, &[kernel])));
    transposes(p, p.make(cuKernelGetFunction, &[kernel]));
    transposes(p, kernel);
    p.ok(cuLibraryUnload, &[library]);
}

fn random_fills(p: &Probe) {
    let fill = p.function(p.load("fill"), c"fill_random");
    for flavour in 0..3 {
        let buffer = p.upload(&[0u8; 1008]);
        p.launch(fill, LEGACY, &[buffer, 1003, 0x1234_5678_9abc, flavour]);
        p.holds(buffer + 1003, &[0u8; 5]);
        p.note("the bytes", p.download::<u8>(buffer, 1003));
        let values = match flavour {
            1 => p.download::<f32>(buffer, 250).into_iter().map(f64::from).collect(),
            2 => p.download::<f64>(buffer, 125),
            _ => continue,
        };
        let is_spread = values.iter().any(|&x| x < -0.9) && values.iter().any(|&x| x > 0.9);
        p.expect("spread over [-1, 1)", is_spread && values.iter().all(|x| x.abs() <= 1.0), true);
    }
}

fn line_convolutions(p: &Probe) {
    let convolve = p.function(p.load("convolve"), c"convolve_f64_f32");
    for (points, taps, batch) in [(1, 1, 1), (3, 2, 1), (5, 300, 2), (1025, 64, 3), (2500, 131, 1)]
    {
        let signal = p.upload(&small_numbers::<f64>(points * batch));
        let filter = p.upload(&small_numbers::<f32>(taps));
        for mode in 0..3 {
            let expected = convolved_in(mode, [points, 1, 1], [taps, 1, 1], batch);
            let out = p.alloc(size_of_val(&expected[..]) as u64);
            p.launch(convolve, LEGACY, &[out, signal, filter, points, taps, mode, batch]);
            p.holds(out, &expected);
        }
    }
}

fn a_filter_in_constant_memory(p: &Probe) {
    let (module, mut bytes) = (p.load("convolve"), 0u64);
    let slot = p.make(cuModuleGetGlobal_v2, &[into(&mut bytes), module, at(c"filter_slot")]);
    p.expect("the slot's size", bytes, 4096);
    p.ok(cuMemcpyHtoD_v2, &[slot, at(&[1.0f32, 10.0]), 8]);
    let (signal, out) = (p.upload(&[1.0f32, 2.0, 3.0]), p.alloc(16));
    p.launch(p.function(module, c"convolve_f32_f32"), LEGACY, &[out, signal, 0, 3, 2, 1, 1]);
    p.holds(out, &[1.0f32, 12.0, 23.0, 30.0]);
}

fn volume_convolutions(p: &Probe) {
    let convolve = p.function(p.load("convolve"), c"convolve3d_f32_f64");
    for (sizes, taps, batch) in [([1, 1, 8], [3, 3, 3], 1), ([19, 4, 3], [2, 5, 4], 2)] {
        let signal = p.upload(&small_numbers::<f32>(sizes.iter().product::<u64>() * batch));
        let filter = p.upload(&small_numbers::<f64>(taps.iter().product()));
        for mode in 0..3 {
            let expected: Vec<f32> =
                convolved_in(mode, sizes, taps, batch).iter().map(|&x| x as f32).collect();
            let out = p.alloc(size_of_val(&expected[..]) as u64);
            p.launch(
                convolve,
                LEGACY,
                &[&[out, signal, filter], &sizes, &taps, &[mode, batch][..]].concat(),
            );
            p.holds(out, &expected);
        }
    }
}

fn regridding_and_multiplying(p: &Probe) {
    let module = p.load("regrid");
    let (from, to) = (p.upload(&[1.0f32, 2.0, 3.0, 4.0]), p.upload(&[9.0f64; 16]));
    let (two_complex_squares, one_real_square) = ([2, 2, 1, 2, 2], [2, 2, 1, 1, 1]);
    let arguments = [&[to, from][..], &two_complex_squares, &one_real_square, &[1, 0, 0]].concat();
    p.launch(p.function(module, c"regrid_f64_f32"), LEGACY, &arguments);
    p.holds(to, &[2.0f64, 0.0, 0.0, 0.0, 4.0, 0.0, 0.0, 0.0].repeat(2));
    let (a, b) = (p.upload(&[1.0f32, 2.0]), p.upload(&[3.0f32, 4.0]));
    p.launch(p.function(module, c"multiply_f32"), LEGACY, &[a, b, 1, 2]);
    p.holds(a, &[-2.5f32, 5.0]);
}
