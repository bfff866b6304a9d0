//! What happened between two samples. `None` stands for unknown, never for 0.

use std::collections::HashMap;

use serde::Serialize;
use spdk_client::api::{BdevIo, Reactor, TickRate};

use super::sampler::Sample;

pub struct Rates {
    /// The time between the samples, by SPDK's clock.
    pub seconds: Option<f64>,
    /// The busiest first.
    pub bdevs: Vec<BdevRates>,
    pub reactors: Vec<ReactorLoad>,
}

#[derive(Serialize)]
pub struct BdevRates {
    pub name: String,
    pub alias: Option<String>,
    /// Of all four kinds.
    pub iops: Option<f64>,
    pub read: Flow,
    pub write: Flow,
    pub unmap: Flow,
    pub copy: Flow,
}

/// The operations of one kind.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Flow {
    pub iops: Option<f64>,
    pub bytes_per_second: Option<f64>,
    /// Their mean.
    pub latency_seconds: Option<f64>,
}

#[derive(Serialize)]
pub struct ReactorLoad {
    pub core: u32,
    /// The share of its time in which it found work.
    pub busy: Option<f64>,
}

impl Rates {
    pub fn between(before: Option<&Sample>, now: &Sample) -> Self {
        let ticks = before.and_then(|before| now.ticks.checked_sub(before.ticks));
        let seconds = now.tick_rate.seconds(ticks.filter(|ticks| *ticks > 0));
        let earlier = before.iter().flat_map(|before| &before.bdevs);
        let earlier: HashMap<_, _> = earlier.map(|bdev| (&bdev.name, bdev)).collect();

        let mut bdevs = Vec::from_iter(now.bdevs.iter().map(|bdev| {
            let flows = (earlier.get(&bdev.name).zip(seconds))
                .and_then(|(earlier, seconds)| flows(earlier, bdev, seconds, now.tick_rate))
                .unwrap_or_default();
            let iops = flows.iter().filter_map(|flow| flow.iops).reduce(|sum, iops| sum + iops);
            let [read, write, unmap, copy] = flows;
            let (name, alias) = (bdev.name.clone(), now.aliases.get(&bdev.name).cloned());
            BdevRates { name, alias, iops, read, write, unmap, copy }
        }));
        // Stable, so that idle bdevs keep their places.
        bdevs.sort_by(|a, b| b.iops.unwrap_or(0.0).total_cmp(&a.iops.unwrap_or(0.0)));

        let reactors = now.reactors.iter().map(|reactor| {
            let mut earlier = before.iter().flat_map(|before| &before.reactors);
            let earlier = earlier.find(|earlier| earlier.lcore == reactor.lcore);
            ReactorLoad { core: reactor.lcore, busy: earlier.and_then(|it| load(it, reactor)) }
        });
        Self { seconds, bdevs, reactors: reactors.collect() }
    }
}

/// `None` if any counter has fallen: then all were reset, at a moment that we do not know.
fn flows(before: &BdevIo, now: &BdevIo, seconds: f64, tick_rate: TickRate) -> Option<[Flow; 4]> {
    let growth = |before: Option<u64>, now: Option<u64>| match before.zip(now) {
        Some((before, now)) => now.checked_sub(before).map(Some),
        None => Some(None),
    };
    let mut flows = [Flow::default(); 4];
    for ((flow, before), now) in flows.iter_mut().zip(before.operations()).zip(now.operations()) {
        let count = growth(before.count, now.count)?.map(|count| count as f64);
        let waited = tick_rate.seconds(growth(before.ticks, now.ticks)?);
        *flow = Flow {
            iops: count.map(|count| count / seconds),
            bytes_per_second: growth(before.bytes, now.bytes)?.map(|bytes| bytes as f64 / seconds),
            latency_seconds: waited
                .zip(count.filter(|it| *it > 0.0))
                .map(|(all, count)| all / count),
        };
    }
    Some(flows)
}

fn load(before: &Reactor, now: &Reactor) -> Option<f64> {
    let busy = now.busy?.checked_sub(before.busy?)? as f64;
    let idle = now.idle?.checked_sub(before.idle?)? as f64;
    (busy + idle > 0.0).then(|| busy / (busy + idle))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_clock_that_stands_or_goes_back_gives_no_rate() {
        let sample = |tick_rate: u64, ticks: u64, reads: u64| -> Sample {
            let bdevs = [json!({"name": "a", "num_read_ops": reads})];
            serde_json::from_value(json!({"tick_rate": tick_rate, "ticks": ticks, "bdevs": bdevs}))
                .unwrap()
        };
        let iops = |rate, ticks| {
            Rates::between(Some(&sample(rate, 100, 0)), &sample(rate, ticks, 8)).bdevs[0].iops
        };
        assert_eq!(iops(10, 120), Some(4.0));
        assert_eq!([iops(10, 100), iops(10, 99), iops(0, 120)], [None; 3]);
    }
}
