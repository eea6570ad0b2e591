//! Samples a run as its rounds go by, and finds the leaks and slowdowns in the samples.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::trend::{MIN_SAMPLES, least_growth, sustained_growth, sustained_slowdown};
use super::{Blame, Finding, Growth, Kind, Measure, Place};
use crate::text::{count, size};

/// Rounds between samples at first. It doubles whenever a loop has `MAX_SAMPLES`.
const FIRST_INTERVAL: u64 = 16;
const MAX_SAMPLES: usize = 64;
/// The most rounds between two looks at the caps. A look costs about five quick rounds.
const MAX_GAP: u64 = 2048;
/// A slowdown this steep ends the run at once, since the run might otherwise never end.
const CRAWL_FACTOR: f64 = 10.0;
const CRAWL_TIME: Duration = Duration::from_secs(3);
const LEAKS: [Measure; 3] = [Measure::DeviceMemory, Measure::Descriptors, Measure::HostMemory];

/// What the scenario holds, to set against what is measured.
#[derive(Clone, Copy, Debug, Default)]
pub struct Held {
    /// The bytes that the budget counts.
    pub memory: u64,
    /// A generous estimate of the device or resident bytes that it all could take.
    pub footprint: u64,
    /// How many resources, each of which may take a descriptor or slow a call.
    pub objects: u64,
}

/// One look at the worker and its GPU.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// Bytes in use on the GPU, by any process.
    pub device: u64,
    pub resident: u64,
    pub descriptors: u64,
    pub held: Held,
}

impl Reading {
    fn value(&self, measure: Measure) -> i64 {
        match measure {
            Measure::DeviceMemory => self.device as i64,
            Measure::HostMemory => self.resident as i64,
            _ => self.descriptors as i64,
        }
    }

    /// The value, less all that the scenario's holdings could explain.
    fn excess(&self, measure: Measure) -> i64 {
        let explained = if measure == Measure::Descriptors {
            2 * self.held.objects
        } else {
            self.held.footprint
        };
        self.value(measure) - explained.min(1 << 62) as i64
    }

    /// The growth since `earlier` that is not the scenario's.
    fn growth(&self, earlier: &Self, measure: Measure) -> i64 {
        (self.value(measure) - earlier.value(measure))
            .min(self.excess(measure) - earlier.excess(measure))
    }
}

/// The instruments, which tests replace.
pub trait Gauges {
    /// None if no reading can be taken now, as during a capture.
    fn read(&mut self) -> Option<Reading>;
    /// A clock that stands still while this thread waits for a core.
    fn busy_time(&mut self) -> Duration;
    fn pause(&mut self, duration: Duration);
    /// How many more descriptors the process may open than it had at its start.
    fn descriptor_room(&self) -> u64;
}

#[derive(Clone, Copy, Debug)]
struct Sample {
    round: u64,
    reading: Reading,
    at: Duration,
    /// The time of a round since the sample before.
    nanoseconds: i64,
}

/// The samples of one loop, whose rounds are counted through outer loops and executions.
#[derive(Debug, Default)]
struct Series {
    rounds: u64,
    next_look: u64,
    interval: u64,
    samples: Vec<Sample>,
    /// The round and the time at which the current stretch began, within one entry of the loop.
    stretch: Option<(u64, Duration)>,
    /// The fastest stretch since the last sample.
    fastest: Option<i64>,
    /// For each measure, the round since which it has looked wrong.
    since: [Option<u64>; 4],
}

impl Series {
    fn values(&self, value: impl Fn(&Sample) -> i64) -> Vec<i64> {
        self.samples.iter().map(value).collect()
    }

    fn leak(&self, measure: Measure) -> Option<i64> {
        let least = least_growth(measure);
        let growth = sustained_growth(&self.values(|sample| sample.reading.value(measure)), least)?;
        sustained_growth(&self.values(|sample| sample.reading.excess(measure)), least)
            .map(|_| growth)
    }

    fn slowdown(&self) -> Option<f64> {
        let objects = |i: usize| self.samples.get(i).map(|sample| sample.reading.held.objects);
        let is_piling_up =
            objects(self.samples.len().wrapping_sub(1)) > objects(self.samples.len() / 2);
        sustained_slowdown(&self.values(|sample| sample.nanoseconds)).filter(|_| !is_piling_up)
    }

    fn add(&mut self, reading: Reading, at: Duration) {
        let nanoseconds =
            self.fastest.take().or(self.samples.last().map(|last| last.nanoseconds)).unwrap_or(0);
        self.samples.push(Sample { round: self.rounds, reading, at, nanoseconds });
        if self.samples.len() == MAX_SAMPLES {
            let merge = |[a, b]: &[Sample; 2]| Sample {
                nanoseconds: a.nanoseconds.min(b.nanoseconds),
                ..*b
            };
            self.samples = self.samples.as_chunks().0.iter().map(merge).collect();
            self.interval *= 2;
        }
        for measure in LEAKS
            .into_iter()
            .chain([Measure::RoundTime])
            .filter(|_| self.samples.len() >= MIN_SAMPLES)
        {
            let is_wrong = if measure == Measure::RoundTime {
                self.slowdown().is_some()
            } else {
                self.leak(measure).is_some()
            };
            let since = &mut self.since[measure as usize];
            *since = is_wrong.then(|| since.unwrap_or(self.rounds));
        }
    }

    fn finding(&self, step: Option<u32>, measure: Measure) -> Finding {
        let value = |sample: &Sample| {
            if measure == Measure::RoundTime {
                sample.nanoseconds
            } else {
                sample.reading.value(measure)
            }
        };
        let samples: Vec<_> =
            self.samples.iter().map(|sample| (sample.round, value(sample).max(0) as u64)).collect();
        let rounds_needed = self.since[measure as usize].unwrap_or(self.rounds);
        let per_round = match (samples.get(samples.len() / 2), samples.last()) {
            (Some(from), Some(to)) if to.0 > from.0 => {
                (to.1 as f64 - from.1 as f64) / (to.0 - from.0) as f64
            }
            _ => 0.0,
        };
        finding(step, self.rounds, Growth { measure, per_round, rounds_needed, samples })
    }
}

fn finding(step: Option<u32>, rounds: u64, growth: Growth) -> Finding {
    let (unit, per_round) =
        (if step.is_some() { "round" } else { "execution" }, growth.per_round.max(0.0));
    let (kind, what) = match growth.measure {
        Measure::DeviceMemory => {
            (Kind::Leak, format!("device memory grows by about {}", size(per_round.ceil() as u64)))
        }
        Measure::HostMemory => {
            (Kind::Leak, format!("host memory grows by about {}", size(per_round.ceil() as u64)))
        }
        Measure::Descriptors => {
            (Kind::Leak, format!("open file descriptors grow by about {per_round:.2}"))
        }
        Measure::RoundTime => {
            (Kind::Slowdown, format!("the time taken grows by about {per_round:.1} ns"))
        }
    };
    let message =
        format!("{what} with each {unit}, and had not stopped after {} {unit}s", count(rounds));
    let reason = "The steps are valid, and what the scenario holds does not explain the growth.";
    let base = Finding::new(kind, Blame::Driver, &growth.measure.to_string(), message, reason);
    Finding { step: step.map(Place::at), growth: Some(growth), ..base }
}

/// Watches one thread's loops. The key of a loop is its step; executions are the loop with none.
#[derive(Debug)]
pub struct Watch {
    memory: u64,
    series: FxHashMap<Option<u32>, Series>,
    /// The first reading, against which the caps are held, and the last few.
    baseline: Option<Reading>,
    recent: Vec<Reading>,
    /// The reading after the last synchronization, and whether samples have been taken since.
    settled: Option<Reading>,
    is_unsettled: bool,
    /// The model's turnover of memory at the last look.
    turnover: u64,
}

impl Watch {
    /// `memory` caps the growth of device memory and of resident memory.
    pub fn new(memory: u64, turnover: u64) -> Self {
        let (series, recent) = Default::default();
        Self {
            memory,
            series,
            baseline: None,
            recent,
            settled: None,
            is_unsettled: false,
            turnover,
        }
    }

    /// Counts the start of a round, of a loop that makes `times` in each entry. Gives whether to [`Self::look`].
    #[inline]
    pub fn count(&mut self, key: Option<u32>, times: u64, turnover: u64) -> bool {
        let first_look = if times >= FIRST_INTERVAL { 1 } else { FIRST_INTERVAL };
        let fresh =
            || Series { interval: FIRST_INTERVAL, next_look: first_look, ..Series::default() };
        let series = self.series.entry(key).or_insert_with(fresh);
        series.rounds += 1;
        // A driver that frees nothing would pass the cap long before the next look.
        let is_due = series.rounds >= series.next_look
            || turnover.wrapping_sub(self.turnover) > self.memory / 4;
        self.turnover = if is_due { turnover } else { self.turnover };
        is_due
    }

    /// Notes that a loop has ended, so that the time until it starts again is not its own.
    pub fn leave(&mut self, key: Option<u32>) {
        self.series.entry(key).and_modify(|series| series.stretch = None);
    }

    /// Takes a reading, and gives the finding if it shows that the run must not go on.
    pub fn look(&mut self, key: Option<u32>, gauges: &mut impl Gauges) -> Option<Finding> {
        let (now, series) = (gauges.busy_time(), self.series.get_mut(&key)?);
        if let Some((round, then)) = series.stretch.filter(|&(round, _)| round < series.rounds) {
            let nanoseconds =
                (now.saturating_sub(then).as_nanos() / u128::from(series.rounds - round)) as i64;
            series.fastest =
                Some(series.fastest.map_or(nanoseconds, |fastest| fastest.min(nanoseconds)));
        }
        let gap = if series.rounds < FIRST_INTERVAL {
            series.rounds.div_ceil(4).next_power_of_two()
        } else {
            series.interval.min(MAX_GAP)
        };
        series.next_look = (series.rounds + 1).next_multiple_of(gap);
        let reading = gauges.read()?;
        if series.rounds.is_multiple_of(series.interval) {
            series.add(reading, now);
            self.is_unsettled |= key.is_some() && series.samples.len() >= MIN_SAMPLES;
        }
        let is_crawling = series.since[Measure::RoundTime as usize].is_some()
            && now.saturating_sub(series.samples[0].at) > CRAWL_TIME
            && series.slowdown().is_some_and(|factor| factor >= CRAWL_FACTOR);
        let finding = match is_crawling {
            true => Some(series.finding(key, Measure::RoundTime)),
            false => self.over_cap(key, reading, self.memory, gauges),
        };
        let series = self.series.get_mut(&key)?;
        series.stretch = Some((series.rounds, gauges.busy_time()));
        finding
    }

    fn over_cap(
        &mut self,
        key: Option<u32>,
        reading: Reading,
        device_cap: u64,
        gauges: &mut impl Gauges,
    ) -> Option<Finding> {
        self.recent.drain(..self.recent.len().saturating_sub(3));
        self.recent.push(reading);
        let (baseline, series) = (*self.baseline.get_or_insert(reading), self.series.get(&key)?);
        // Libraries and the JIT compiler take this much of the host on first use, whatever the budget.
        let caps = [device_cap, gauges.descriptor_room(), self.memory.max(1 << 30)];
        let (measure, _) = LEAKS.into_iter().zip(caps).find(|&(measure, cap)| {
            reading.growth(&baseline, measure) >= cap.min(1 << 62) as i64
        })?;
        let growth = reading.growth(&baseline, measure) as f64;
        if measure == Measure::DeviceMemory {
            let is_rising = self.recent.len() > 2
                && self.recent.windows(2).all(|pair| pair[1].growth(&pair[0], measure) > 0);
            if !is_rising && series.leak(measure).is_none() {
                return None;
            } else if is_anothers(series, gauges) {
                self.baseline = None;
                return None;
            }
        }
        let mut growth_found = series.finding(key, measure).growth?;
        if growth_found.per_round <= 0.0 || series.samples.len() < MIN_SAMPLES {
            growth_found.per_round = growth / series.rounds as f64;
        }
        Some(finding(key, series.rounds, growth_found))
    }

    /// After a call has failed for want of something, the leak that used it up, if there is one.
    pub fn exhaustion(
        &mut self,
        is_out_of_memory: bool,
        gauges: &mut impl Gauges,
    ) -> Option<Finding> {
        let key = *self.series.iter().max_by_key(|(key, series)| (series.rounds, **key))?.0;
        let reading = gauges.read().filter(|_| self.baseline.is_some())?;
        if self.recent.last().is_some_and(|last| last.device == reading.device) {
            self.recent.pop();
        }
        let cap = if is_out_of_memory {
            least_growth(Measure::DeviceMemory) as u64 * 4
        } else {
            self.memory
        };
        self.over_cap(key, reading, cap.min(self.memory), gauges)
    }

    /// Called after an execution's synchronization: memory that only waited for that is no leak.
    pub fn settle(&mut self, gauges: &mut impl Gauges) {
        (self.settled, self.is_unsettled) = (gauges.read(), false);
    }

    /// Whether [`Self::settle`] is due.
    pub fn is_unsettled(&self) -> bool {
        self.is_unsettled
    }

    /// Judges the run, once it has ended. Only then has a cache had all its chances to stop filling.
    pub fn judge(&self, gauges: &mut impl Gauges) -> Option<Finding> {
        let mut loops: Vec<_> =
            self.series.iter().filter(|(_, series)| series.samples.len() >= MIN_SAMPLES).collect();
        loops.sort_by_key(|&(key, series)| (std::cmp::Reverse(series.rounds), *key));
        for measure in LEAKS {
            for &(&key, series) in &loops {
                let Some(growth) = series.leak(measure) else { continue };
                let last = series.samples[series.samples.len() - 1].reading.value(measure);
                let is_returned = key
                    .and(self.settled)
                    .is_some_and(|settled| settled.value(measure) < last - growth / 2);
                if !is_returned
                    && (measure != Measure::DeviceMemory || !is_anothers(series, gauges))
                {
                    return Some(series.finding(key, measure));
                }
            }
        }
        let slow = loops.into_iter().find(|(_, series)| series.slowdown().is_some());
        slow.map(|(&key, series)| series.finding(key, Measure::RoundTime))
    }
}

/// Whether device memory goes on growing while the worker does nothing, so that another process
/// is taking it. The pause is long enough for the growth seen so far to show.
fn is_anothers(series: &Series, gauges: &mut impl Gauges) -> bool {
    const LOOKS: u32 = 16;
    let least = least_growth(Measure::DeviceMemory);
    let halves = series.samples.get(series.samples.len() / 2).zip(series.samples.last());
    let pause = halves.map_or(Duration::ZERO, |(from, to)| {
        let growth = (to.reading.value(Measure::DeviceMemory)
            - from.reading.value(Measure::DeviceMemory))
        .max(least);
        to.at.saturating_sub(from.at).mul_f64((least as f64 / growth as f64).max(0.25))
    });
    let pause = pause.clamp(Duration::from_millis(50), Duration::from_secs(5));
    let readings: Vec<_> =
        (0..=LOOKS).filter_map(|_| (gauges.pause(pause / LOOKS), gauges.read()).1).collect();
    readings.windows(2).any(|pair| pair[1].device > pair[0].device)
}

#[cfg(test)]
mod tests;
