//! The last minutes of a runtime's CPU and memory use. The figures come with the heartbeat, so they cost no call.

use std::collections::VecDeque;

use jiff::{SignedDuration, Timestamp};
use lifeboat_protocol::message::{Capacity, Usage};

const KEPT: SignedDuration = SignedDuration::from_mins(5);
/// Every other heartbeat of a runtime at work.
const LEAST_GAP_MICROS: u64 = 1_500_000;
/// All of `KEPT` at the least gap, in 6.4 KB. It also bounds a guest whose clock lies.
const MOST_SAMPLES: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sample {
    pub at: Timestamp,
    /// In cores, since the sample before.
    pub cpu: f64,
    pub memory_bytes: u64,
}

#[derive(Default)]
pub struct History {
    samples: VecDeque<Sample>,
    /// The reading that the next sample counts from, and its container's generation.
    base: Option<(u64, Usage)>,
}

impl History {
    pub fn note(&mut self, at: Timestamp, generation: u64, mut usage: Usage) {
        let base = self.base.filter(|(of, base)| *of == generation && base.clock_micros <= usage.clock_micros);
        if let Some((_, base)) = base {
            let gap = usage.clock_micros - base.clock_micros;
            if gap < LEAST_GAP_MICROS {
                return;
            }
            // A sum over processes dips while one of them has ended and is not yet reaped.
            usage.cpu_micros = usage.cpu_micros.max(base.cpu_micros);
            let cpu = (usage.cpu_micros - base.cpu_micros) as f64 / gap as f64;
            self.samples.retain(|sample| at.duration_since(sample.at) < KEPT);
            if self.samples.len() == MOST_SAMPLES {
                self.samples.pop_front();
            }
            self.samples.push_back(Sample { at, cpu, memory_bytes: usage.memory_bytes });
        }
        self.base = Some((generation, usage));
    }

    /// Zeros until the first heartbeat.
    pub fn capacity(&self) -> Capacity {
        self.base.map(|(_, usage)| usage.capacity).unwrap_or_default()
    }

    pub fn after(&self, after: Timestamp, now: Timestamp) -> Vec<Sample> {
        self.samples
            .iter()
            .filter(|sample| sample.at > after && now.duration_since(sample.at) < KEPT)
            .copied()
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: u64) -> Timestamp {
        Timestamp::from_second(second as i64).unwrap()
    }

    fn usage(second: u64, cpu_seconds: u64) -> Usage {
        Usage {
            clock_micros: second * 1_000_000,
            cpu_micros: cpu_seconds * 1_000_000,
            memory_bytes: 7,
            ..Usage::default()
        }
    }

    #[test]
    fn cores_are_counted_between_readings_of_one_container() {
        let mut history = History::default();
        for (second, generation, cpu) in
            [(0, 1, 9), (1, 1, 9), (2, 1, 12), (4, 1, 11), (6, 1, 13), (8, 2, 0), (10, 2, 2)]
        {
            history.note(at(second), generation, usage(second, cpu));
        }
        let cores: Vec<_> = history.after(at(0), at(10)).iter().map(|sample| (sample.at, sample.cpu)).collect();
        assert_eq!(cores, [(at(2), 1.5), (at(4), 0.0), (at(6), 0.5), (at(10), 1.0)]);
        assert_eq!(history.after(at(0), at(1000)), []);
    }

    #[test]
    fn a_guest_whose_clock_races_fills_no_memory() {
        let mut history = History::default();
        (0..1000).for_each(|step| history.note(at(1), 1, usage(step * 2, 0)));
        assert_eq!(history.samples.len(), MOST_SAMPLES);
    }
}
