//! The stacks as metrics, read at each scrape.

use std::fmt;

use super::statistics::Statistics;
use super::{Backing, Monitor, StackReport};
use crate::base::metrics::{Labels, Scrape, Source};

type Figure = (&'static str, &'static str, fn(&Statistics) -> Option<f64>);

const FIGURES: [Figure; 5] = [
    (
        "spdk_agent_vdo_physical_used_bytes",
        "What a pool uses of its device, with its metadata.",
        |it| Some(it.physical_used_bytes as f64),
    ),
    ("spdk_agent_vdo_physical_size_bytes", "A pool's size.", |it| {
        Some(it.physical_size_bytes as f64)
    }),
    ("spdk_agent_vdo_logical_used_bytes", "What has been written to a volume.", |it| {
        Some(it.logical_used_bytes? as f64)
    }),
    ("spdk_agent_vdo_data_used_bytes", "What that takes in the pool.", |it| {
        Some(it.data_used_bytes? as f64)
    }),
    ("spdk_agent_vdo_saving_ratio", "The part of it that is saved.", |it| it.saving),
];

fn labels(stack: &StackReport, more: Option<(&'static str, &str)>) -> Labels {
    let more = more.map(|(name, value)| (name, value.to_owned()));
    [("volume", stack.volume.to_string())].into_iter().chain(more).collect()
}

impl Source for Monitor {
    fn report(&self, scrape: &mut Scrape<'_>) -> fmt::Result {
        let Ok(stacks) = Self::report(self) else { return Ok(()) };
        let states = stacks.iter().flat_map(|stack| {
            Backing::ALL
                .map(|it| (labels(stack, Some(("state", it.name()))), (stack.backing == it).into()))
        });
        scrape.gauges(
            "spdk_agent_vdo_device_state",
            "1 for the state of a stack's device.",
            states,
        )?;
        let modes = stacks.iter().flat_map(|stack| {
            let own = stack.statistics.as_ref().map_or("unknown", |it| &it.mode);
            let all = Statistics::MODES.into_iter().chain(["unknown"]);
            all.map(move |mode| (labels(stack, Some(("mode", mode))), (mode == own).into()))
        });
        scrape.gauges("spdk_agent_vdo_mode", "1 for a pool's mode.", modes)?;
        for (name, help, figure) in FIGURES {
            let series = |stack: &StackReport| {
                Some((labels(stack, None), figure(stack.statistics.as_ref()?)?))
            };
            scrape.gauges(name, help, stacks.iter().filter_map(series))?;
        }
        Ok(())
    }
}
