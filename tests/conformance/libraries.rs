//! cuFFT and cuDNN, each held to the definition of what it computes.

use std::f64::consts::TAU;

use bytemuck::Pod;
use cushake::cuda::Entry::{self, *};

use crate::kernels::{convolved, small_numbers};
use crate::probe::{BLOCKING, Case, Probe, at, cases, into};

pub const CUFFT_CASES: &[Case] = cases![single_precision_transforms, double_precision_transforms];
pub const CUDNN_CASES: &[Case] = cases![a_batch_of_lines, a_volume, a_cross_correlation];

const FORWARD: i32 = -1;
const INVERSE: i32 = 1;

#[track_caller]
fn holds_about<T: Pod + Into<f64>>(p: &Probe, address: u64, expected: &[f64], tolerance: f64) {
    let found = p.download::<T>(address, expected.len());
    let is_close = |&(found, due): &(f64, f64)| (found - due).abs() <= tolerance;
    let mut pairs = found.into_iter().map(T::into).zip(expected.iter().copied());
    p.expect(
        "the first wrong element, as found and as due,",
        pairs.find(|pair| !is_close(pair)),
        None,
    );
}

/// The forward transform of interleaved complex items, whose `sizes` are outermost first.
fn spectrum(values: &[f64], sizes: &[i32]) -> Vec<f64> {
    let points = sizes.iter().product::<i32>() as usize;
    let turns = |mut j: usize, mut k: usize| {
        sizes.iter().rev().map(|&size| size as usize).fold(0.0, |turns, size| {
            let share = (j % size * (k % size)) as f64 / size as f64;
            (j, k) = (j / size, k / size);
            turns + share
        })
    };
    let bin = |item: &[f64], k: usize| {
        item.chunks(2).enumerate().fold([0.0; 2], |[re, im], (j, value)| {
            let (sin, cos) = (-TAU * turns(j, k)).sin_cos();
            [re + value[0] * cos - value[1] * sin, im + value[0] * sin + value[1] * cos]
        })
    };
    values.chunks(2 * points).flat_map(|item| (0..points).flat_map(move |k| bin(item, k))).collect()
}

fn transforms<T: Pod + From<i8> + Into<f64>>(p: &Probe, kind: u64, execute: Entry, tolerance: f64) {
    let stream = p.make(cuStreamCreate, &[BLOCKING]);
    for (sizes, batch) in [(&[131][..], 2), (&[3, 8], 1), (&[2, 5, 4], 3)] {
        let points = sizes.iter().product::<i32>() as u64;
        let values = small_numbers::<f64>(2 * points * batch);
        let data = p.upload(&small_numbers::<T>(2 * points * batch));
        let plan = p.make(
            cufftPlanMany,
            &[sizes.len() as u64, at(sizes), 0, 1, points, 0, 1, points, kind, batch],
        );
        p.ok(cufftSetStream, &[plan, stream]);
        p.ok(execute, &[plan, data, data, FORWARD as u64]);
        holds_about::<T>(p, data, &spectrum(&values, sizes), tolerance);
        p.ok(execute, &[plan, data, data, INVERSE as u64]);
        let scaled: Vec<f64> = values.iter().map(|value| value * points as f64).collect();
        holds_about::<T>(p, data, &scaled, tolerance);
        p.ok(cufftDestroy, &[plan]);
    }
}

fn single_precision_transforms(p: &Probe) {
    p.expect("a version", p.make(cufftGetVersion, &[]) >= 10_000, true);
    transforms::<f32>(p, 0x29, cufftExecC2C, 1e-2);
}

fn double_precision_transforms(p: &Probe) {
    transforms::<f64>(p, 0x69, cufftExecZ2Z, 1e-8);
}

/// A forward convolution of one channel. Sizes are along x, y and z.
struct Forward {
    axes: usize,
    signal: [u64; 3],
    filter: [u64; 3],
    padding: [u64; 3],
    batch: u64,
    is_correlation: bool,
}

impl Forward {
    /// The first `axes` sizes outermost first, after `leading`.
    fn listed(&self, leading: &[u64], sizes: [u64; 3]) -> Vec<i32> {
        leading.iter().chain(sizes[..self.axes].iter().rev()).map(|&size| size as i32).collect()
    }

    fn tensor(&self, p: &Probe, dtype: u64, sizes: [u64; 3]) -> u64 {
        let (tensor, sizes) =
            (p.make(cudnnCreateTensorDescriptor, &[]), self.listed(&[self.batch, 1], sizes));
        let strides: Vec<i32> =
            (1..=sizes.len()).map(|axis| sizes[axis..].iter().product()).collect();
        p.ok(
            cudnnSetTensorNdDescriptor,
            &[tensor, dtype, sizes.len() as u64, at(&sizes[..]), at(&strides[..])],
        );
        tensor
    }

    fn descriptors(&self, p: &Probe, dtype: u64, result: [u64; 3]) -> [u64; 4] {
        const NO_TENSOR_CORES: u64 = 3;
        let (filter, sizes) =
            (p.make(cudnnCreateFilterDescriptor, &[]), self.listed(&[1, 1], self.filter));
        p.ok(cudnnSetFilterNdDescriptor, &[filter, dtype, 0, sizes.len() as u64, at(&sizes[..])]);
        let (convolution, padding) =
            (p.make(cudnnCreateConvolutionDescriptor, &[]), self.listed(&[], self.padding));
        let (ones, mode) = (at(&[1i32; 3]), u64::from(self.is_correlation));
        p.ok(
            cudnnSetConvolutionNdDescriptor,
            &[convolution, self.axes as u64, at(&padding[..]), ones, ones, mode, dtype],
        );
        p.ok(cudnnSetConvolutionMathType, &[convolution, NO_TENSOR_CORES]);
        [self.tensor(p, dtype, self.signal), filter, convolution, self.tensor(p, dtype, result)]
    }

    fn check<T: Pod + From<i8> + Into<f64>>(&self, p: &Probe) {
        let Self { signal, filter, padding, batch, .. } = *self;
        let result = [0, 1, 2].map(|axis| signal[axis] + 2 * padding[axis] + 1 - filter[axis]);
        let start = [0, 1, 2].map(|axis| filter[axis] - 1 - padding[axis]);
        let expected = convolved(signal, filter, batch, start, result);
        let mut weights = small_numbers::<T>(filter.iter().product());
        if self.is_correlation {
            weights.reverse();
        }
        let (x, w) = (
            p.upload(&small_numbers::<T>(signal.iter().product::<u64>() * batch)),
            p.upload(&weights),
        );
        let y = p.upload(&vec![T::from(99); expected.len()]);
        let [input, taps, convolution, output] =
            self.descriptors(p, size_of::<T>() as u64 / 8, result);
        let (handle, mut bytes, scales) =
            (p.make(cudnnCreate, &[]), 0u64, [T::from(1), T::from(0)]);
        p.ok(cudnnSetStream, &[handle, p.make(cuStreamCreate, &[BLOCKING])]);
        p.ok(
            cudnnGetConvolutionForwardWorkspaceSize,
            &[handle, input, taps, convolution, output, 0, into(&mut bytes)],
        );
        let (workspace, [one, zero]) = (p.alloc(bytes.max(1)), scales.each_ref().map(at));
        p.ok(
            cudnnConvolutionForward,
            &[handle, one, input, x, taps, w, convolution, 0, workspace, bytes, zero, output, y],
        );
        holds_about::<T>(p, y, &expected, 1e-3);
        [input, output].iter().for_each(|&tensor| p.ok(cudnnDestroyTensorDescriptor, &[tensor]));
        p.ok(cudnnDestroyFilterDescriptor, &[taps]);
        p.ok(cudnnDestroyConvolutionDescriptor, &[convolution]);
        p.ok(cudnnDestroy, &[handle]);
    }
}

fn a_batch_of_lines(p: &Probe) {
    let mut major = 0u32;
    p.ok(cudnnGetProperty, &[0, into(&mut major)]);
    p.expect("a version", major >= 8, true);
    let (signal, filter, padding) = ([33, 1, 1], [4, 1, 1], [3, 0, 0]);
    Forward { axes: 2, signal, filter, padding, batch: 3, is_correlation: false }.check::<f32>(p);
}

fn a_volume(p: &Probe) {
    let (signal, filter, padding) = ([5, 4, 6], [3, 2, 3], [1, 1, 0]);
    Forward { axes: 3, signal, filter, padding, batch: 2, is_correlation: false }.check::<f64>(p);
}

fn a_cross_correlation(p: &Probe) {
    let (signal, filter, padding) = ([7, 5, 1], [3, 2, 1], [2, 1, 0]);
    Forward { axes: 2, signal, filter, padding, batch: 1, is_correlation: true }.check::<f64>(p);
}
