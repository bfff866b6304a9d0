//! Whether the host has drifted from what the settings have it prepared with.

use super::DoctorSettings;
use super::finding::{Check, Finding, Level};
use crate::host::prepare::Obstacle;
use crate::host::slots::Store;
use crate::k8s::client::Worker;
use crate::runtimes::preparation::{Order, Standing, Surveyor};

const PREPARATION: Check = Check("preparation");

pub(super) async fn examine(settings: &DoctorSettings) -> Vec<Finding> {
    let mut findings = Vec::new();
    if settings.probe_only || settings.preparation.topics.is_empty() {
        return findings;
    }
    let worker = settings.node_name.clone().and_then(|name| {
        Some(Worker { name, connection: settings.connection.clone().open().ok()? })
    });
    let surveyor =
        Surveyor { host: settings.host.clone(), settings: settings.preparation.clone(), worker };
    let config = Store::new(&settings.host.state_dir).peek().and_then(|it| it.stored());
    let order = Order::new(config.as_ref().ok().map(|stored| &stored.config));
    for &topic in &settings.preparation.topics {
        findings.push(match surveyor.observe(topic, &order).await {
            Ok(Standing::Right(summary)) => PREPARATION.ok(summary),
            Ok(Standing::Tolerated { summary, fix }) => PREPARATION.warning(summary, fix),
            Ok(Standing::Drifted { summary, change }) => PREPARATION
                .warning(summary, format!("the next start of SPDK {}", change.describe())),
            Err(Obstacle { problem, fix, is_unknown }) => PREPARATION.at(
                if is_unknown { Level::Unknown } else { Level::Failure },
                problem,
                fix,
            ),
        });
    }
    findings
}
