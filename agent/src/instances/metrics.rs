//! The instances' metrics. Those named `spdk_proxy_*` include all of simplyblock's proxy.

use std::fmt;
use std::sync::{Arc, Weak};

use prometheus_client::metrics::counter::ConstCounter;
use spdk_client::{MemoryBudget, Snapshot, Stage};

use super::persistence::Standing;
use super::{Health, Instance, Instances, State};
use crate::base::metrics::{Labels, Scrape, Source};

/// On the ops port, where a `port` label tells the instances apart.
impl Source for Instances {
    fn report(&self, scrape: &mut Scrape<'_>) -> fmt::Result {
        let labelled =
            |instance: Arc<Instance>| (vec![("port", instance.port().to_string())], instance);
        let subjects = Subjects(self.all().into_iter().map(labelled).collect());
        subjects.report(scrape)?;
        scrape.family(
            "spdk_agent_instance_restarts",
            "New SPDK processes that have answered on the port after its first.",
            subjects.each(|instance| ConstCounter::new(instance.history.restarts())),
        )?;
        subjects.report_persistence(scrape)
    }
}

/// On an instance's own port, with the labels of simplyblock's proxy and no more.
pub struct OwnMetrics(pub Weak<Instance>);

impl Source for OwnMetrics {
    fn report(&self, scrape: &mut Scrape<'_>) -> fmt::Result {
        Subjects(self.0.upgrade().map(|instance| (Labels::new(), instance)).into_iter().collect())
            .report(scrape)
    }
}

impl Source for MemoryBudget {
    fn report(&self, scrape: &mut Scrape<'_>) -> fmt::Result {
        let used = [(Labels::new(), self.used() as f64)];
        scrape.gauges("spdk_proxy_reply_memory_bytes", "Memory that large replies hold.", used)
    }
}

/// The instances on a page, each with the labels that all of its series get.
struct Subjects(Vec<(Labels, Arc<Instance>)>);

impl Subjects {
    fn report(&self, scrape: &mut Scrape<'_>) -> fmt::Result {
        // A sidecar counts its own calls, and zeros from us would hide them.
        let served = Self(self.0.iter().filter(|(_, it)| !it.spec.has_sidecar).cloned().collect());
        served.report_calls(scrape)?;
        served.report_pool(scrape)?;
        self.report_health(scrape)
    }

    fn report_calls(&self, scrape: &mut Scrape<'_>) -> fmt::Result {
        scrape.family(
            "spdk_proxy_response_duration_seconds",
            "Time from sending a call to the end of SPDK's reply.",
            self.series(|instance| {
                let tally = instance.calls.tally();
                let methods = tally.methods.iter();
                methods
                    .map(|(name, method)| (label("method", name), method.response_time.clone()))
                    .collect()
            }),
        )?;
        scrape.family(
            "spdk_proxy_queue_duration_seconds",
            "Time that answered calls waited before they were sent.",
            self.each(|instance| instance.calls.queue_time.clone()),
        )?;
        scrape.family(
            "spdk_proxy_body_read_duration_seconds",
            "Time to read a request's body.",
            self.each(|instance| instance.calls.body_time.clone()),
        )?;
        scrape.family(
            "spdk_proxy_rpc_calls",
            "Requests, and connections that we ended, by outcome.",
            self.series(|instance| {
                let tally = instance.calls.tally();
                let outcomes = tally.outcomes.iter();
                outcomes
                    .map(|(outcome, count)| (label("outcome", outcome), ConstCounter::new(*count)))
                    .collect()
            }),
        )?;
        scrape.family(
            "spdk_proxy_rpc_calls_shared",
            "Listings that got the reply to an identical one.",
            self.each(|instance| instance.calls.shared.clone()),
        )?;
        scrape.family(
            "spdk_proxy_rpc_failures",
            "Calls to which SPDK gave no usable reply.",
            self.series(|instance| {
                let mut series = Vec::new();
                for (name, method) in instance.calls.tally().methods.iter() {
                    for (reason, count) in &method.failures {
                        let labels = [label("method", name), label("reason", reason)].concat();
                        series.push((labels, ConstCounter::new(*count)));
                    }
                }
                series
            }),
        )
    }

    fn report_pool(&self, scrape: &mut Scrape<'_>) -> fmt::Result {
        let pools = self.each(|instance| instance.client.snapshot());
        let mut gauge = |name, help, read: fn(&Snapshot) -> usize| {
            scrape.gauges(
                name,
                help,
                pools.iter().map(|(labels, pool)| (labels.clone(), read(pool) as f64)),
            )
        };
        gauge("spdk_proxy_rpc_slots_in_use", "Calls that have a place in the pool.", |pool| {
            pool.count(Stage::Sent)
        })?;
        gauge("spdk_proxy_rpc_calls_waiting", "Calls in the queue.", |pool| {
            pool.count(Stage::Waiting)
        })?;
        gauge(
            "spdk_proxy_rpc_calls_abandoned",
            "Calls that nobody waits for, but SPDK has not finished.",
            |pool| pool.count(Stage::Abandoned),
        )?;
        gauge(
            "spdk_proxy_unix_connections_open",
            "The pool's connections to SPDK.",
            Snapshot::open_connections,
        )
    }

    fn report_health(&self, scrape: &mut Scrape<'_>) -> fmt::Result {
        let one_of = |names: &[&str], current: &str| {
            names.iter().map(|name| (label("state", name), f64::from(*name == current))).collect()
        };
        scrape.gauges(
            "spdk_agent_instance_state",
            "1 for the state that the instance is in.",
            self.series(|instance| one_of(&State::ALL.map(State::name), instance.state().name())),
        )?;
        scrape.gauges(
            "spdk_agent_instance_link",
            "1 for the state of the agent's own connection to SPDK.",
            self.series(|instance| {
                one_of(&Health::LINK_NAMES, instance.health.borrow().link_name())
            }),
        )
    }

    fn report_persistence(&self, scrape: &mut Scrape<'_>) -> fmt::Result {
        let report = |instance: &Instance| instance.persistence.as_ref().map(|it| it.report());
        scrape.gauges(
            "spdk_agent_persistence_state",
            "1 for the state of the instance's saved configuration.",
            self.series(|instance| {
                let Some(report) = report(instance) else { return Vec::new() };
                let series =
                    |it: Standing| (label("state", it.name()), f64::from(it == report.state));
                Standing::ALL.map(series).into()
            }),
        )?;
        let count = |number| (Labels::new(), ConstCounter::<u64>::new(number));
        scrape.family(
            "spdk_agent_persistence_saves",
            "Saves of SPDK's configuration that have succeeded.",
            self.series(|instance| Vec::from_iter(report(instance).map(|it| count(it.saves)))),
        )?;
        scrape.family(
            "spdk_agent_persistence_restores",
            "Restores into a new SPDK that have succeeded.",
            self.series(|instance| Vec::from_iter(report(instance).map(|it| count(it.restores)))),
        )
    }

    fn each<M>(&self, read: impl Fn(&Instance) -> M) -> Vec<(Labels, M)> {
        self.series(|instance| vec![(Labels::new(), read(instance))])
    }

    fn series<M>(&self, read: impl Fn(&Instance) -> Vec<(Labels, M)>) -> Vec<(Labels, M)> {
        let mut series = Vec::new();
        for (common, instance) in &self.0 {
            series.extend(
                read(instance)
                    .into_iter()
                    .map(|(own, metric)| ([own, common.clone()].concat(), metric)),
            );
        }
        series.sort_by(|(a, _), (b, _)| a.cmp(b));
        series
    }
}

fn label(name: &'static str, value: &str) -> Labels {
    vec![(name, value.to_owned())]
}
