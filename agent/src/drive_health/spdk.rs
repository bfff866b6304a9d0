//! Asks the drives that one SPDK has: one call at a time, and none while a caller waits.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use probes::PciAddress;
use spdk_client::api::{ClientError, NvmeController, SpdkClient};
use spdk_client::{CallOptions, Client, Error, OutcomeUnknown, Stage};

use super::{Answer, Miss, Reading};
use crate::instances::Instance;

const LIST: &str = "bdev_nvme_get_controllers";
const HEALTH: &str = "bdev_nvme_get_controller_health_info";
/// Nothing cancels a call in SPDK, so each hung drive costs a connection. This is all that they get.
const MAX_UNFINISHED: usize = 4;

/// What is kept of an instance from round to round.
#[derive(Default)]
pub(super) struct Asker {
    /// When the latest call about each drive was made. An unfinished call is known by its age.
    calls: BTreeMap<PciAddress, RangeInclusive<Instant>>,
}

impl Asker {
    /// The answers of those among `due` that the instance has. It fails if it cannot list them.
    pub async fn ask(
        &mut self,
        instance: &Instance,
        due: &[PciAddress],
        patience: Duration,
    ) -> Result<Vec<(PciAddress, Answer)>, String> {
        let client = &instance.client;
        instance.check().map_err(|cause| format!("is {cause}"))?;
        if has_waiting_callers(client) || !unfinished(client, LIST).is_empty() {
            return Err("is busy".into());
        }
        let mut options = CallOptions::within(patience);
        options.class.bulk = true;
        let controllers = client.with_options(options).bdev_nvme_get_controllers().await;
        let mut answers = Vec::new();
        for controller in controllers.map_err(|error| format!("lists no drives: {error}"))? {
            let address = controller.pci_address().and_then(|text| text.parse().ok());
            if let Some(address) = address.filter(|address| due.contains(address)) {
                answers.push((address, self.ask_one(client, &controller, address, patience).await));
            }
        }
        Ok(answers)
    }

    async fn ask_one(
        &mut self,
        client: &Client,
        controller: &NvmeController,
        address: PciAddress,
        patience: Duration,
    ) -> Answer {
        let (hung, own) = (unfinished(client, HEALTH), self.calls.get(&address));
        let silence = || "it does not answer SPDK".to_owned();
        if own.is_some_and(|own| hung.iter().any(|made| own.contains(made))) {
            return Err(Miss::Skipped(silence()));
        }
        if hung.len() >= MAX_UNFINISHED || has_waiting_callers(client) {
            return Err(Miss::Skipped("its SPDK is busy".into()));
        }
        if let Some(state) = controller.state().filter(|state| *state != "enabled") {
            let miss = if state == "failed" { Miss::Failed } else { Miss::Skipped };
            return Err(miss(format!("its state in SPDK is {state:?}")));
        }
        let (spdk, begun) = (client.with_options(CallOptions::within(patience)), Instant::now());
        let health = spdk.bdev_nvme_get_controller_health_info(&controller.name).await;
        self.calls.insert(address, begun..=Instant::now());
        health.map(Reading::of_spdk).map_err(|error| match cause(&error) {
            Some(Error::NotSent(_)) => Miss::Skipped("its SPDK is busy".into()),
            Some(Error::OutcomeUnknown(OutcomeUnknown::TimedOut)) => Miss::Failed(silence()),
            _ => Miss::Failed(format!("{HEALTH} failed: {error}")),
        })
    }
}

fn cause(error: &ClientError) -> Option<&Error> {
    let ClientError::Transport(cause) = error else { return None };
    cause.downcast_ref()
}

fn has_waiting_callers(client: &Client) -> bool {
    client.snapshot().count(Stage::Waiting) > 0
}

/// When each call of `method` was made that SPDK still works on, though nobody waits for it.
fn unfinished(client: &Client, method: &str) -> Vec<Instant> {
    let (calls, now) = (client.snapshot().calls, Instant::now());
    let calls = calls.iter().filter(|call| call.stage == Stage::Abandoned);
    calls.filter(|call| *call.method == *method).map(|call| now - call.age).collect()
}
