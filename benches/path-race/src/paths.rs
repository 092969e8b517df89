//! The paths that are raced over.

use std::time::Duration;
use std::{fs, io};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

use crate::link::{Curve, Link, Service, Slots};

const LONGEST_TRACE_S: f64 = 120.0;

#[derive(Clone)]
pub struct Path {
    pub name: String,
    /// For how long frames are counted.
    pub length: Duration,
    pub out: Link,
    pub back: Link,
}

impl Path {
    pub fn new(name: &str, seconds: u64, out: Link) -> Self {
        Self { name: name.into(), length: Duration::from_secs(seconds), out, back: Link::roomy() }
    }

    pub fn base_round_trip(&self) -> Duration {
        self.out.base_delay() + self.back.base_delay()
    }

    fn each_way(self, delay_ms: Curve) -> Self {
        Self { out: self.out.delay(delay_ms), back: self.back.delay(delay_ms), ..self }
    }
}

/// A path for each mahimahi trace in `folder`, by name. Files that end in `.md` are notes.
pub fn traces(folder: &std::path::Path) -> io::Result<Vec<Path>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.ends_with(".md") {
            continue;
        }
        let text = fs::read_to_string(entry.path())?;
        let times = text.lines().map(|ms| Some(f64::from(ms.parse::<u32>().ok()?) / 1e3));
        let slots = times.collect::<Option<_>>().and_then(Slots::new);
        let slots = slots.ok_or_else(|| io::Error::other(format!("{name} is not a trace")))?;
        let seconds = slots.period().min(LONGEST_TRACE_S).ceil() as u64;
        paths.push(Path::new(&name, seconds, Link::new(Service::Slots(slots), 500)));
    }
    paths.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(paths)
}

/// Paths that each have one awkward trait.
pub fn built_in() -> Vec<Path> {
    let path = |name, service, queue| Path::new(name, 60, Link::new(service, queue));
    let ten = || Service::Rate(|_| 10.0);
    vec![
        path("constant-10M", ten(), 200),
        path("wifi-clumps-10M", Service::Slots(clumps()), 500),
        path("policer-5M-64kB", Service::Policer { mbps: 5.0, bucket: 64e3 }, 1000),
        path("shaper-10M-32kB", Service::Shaper { mbps: 10.0, bucket: 32e3 }, 60),
        path("queue-8-10M", ten(), 8),
        path("rtt-150-10M", ten(), 200).each_way(|_| 75.0),
        path("rtt-600-10M", ten(), 200).each_way(|_| 300.0),
        path("queue-500-1M", Service::Rate(|_| 1.0), 500),
        path("constant-200k", Service::Rate(|_| 0.2), 50),
        path("step-30M-to-1M", Service::Rate(|t| if t < 20.0 { 30.0 } else { 1.0 }), 500),
    ]
}

/// More such paths, which count in no target.
pub fn further() -> Vec<Path> {
    let path = |name, service, queue| Path::new(name, 60, Link::new(service, queue));
    let narrow_back = Link::new(Service::Rate(|_| 0.064), 50);
    vec![
        Path { back: narrow_back, ..path("return-64k-10M", Service::Rate(|_| 10.0), 200) },
        path("shaper-1M-2kB", Service::Shaper { mbps: 1.0, bucket: 1600.0 }, 9),
        path("shaper-1M-64kB", Service::Shaper { mbps: 1.0, bucket: 64e3 }, 52),
        path("shaper-2M-32kB", Service::Shaper { mbps: 2.0, bucket: 32e3 }, 38),
        path("policer-1M-16kB", Service::Policer { mbps: 1.0, bucket: 16e3 }, 1000),
        path("policer-10M-8kB", Service::Policer { mbps: 10.0, bucket: 8e3 }, 1000),
        path("policer-15M-1MB", Service::Policer { mbps: 15.0, bucket: 1e6 }, 1000),
        path("queue-4-3M", Service::Rate(|_| 3.0), 4),
        path("step-1M-to-15M", Service::Rate(|t| if t % 20.0 < 10.0 { 1.0 } else { 15.0 }), 100),
    ]
}

/// 10 Mbit/s as Wi-Fi gives it: a clump every 2 to 10 ms, whose packets are 100 µs apart.
fn clumps() -> Slots {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let (mut times, mut t, mut credit) = (Vec::new(), 0.0, 0.0);
    while t < 60.0 {
        let gap: f64 = random.random_range(2e-3..10e-3);
        (t, credit) = (t + gap, credit + gap * 10e6 / 12_000.0);
        times.extend((0..credit as u32).map(|n| t + f64::from(n) * 100e-6));
        credit = credit.fract();
    }
    Slots::new(times).expect("it has a minute of slots")
}
