//! The agent's rights, the worker's DNS records, and StorageClasses that can never provision.

use std::net::IpAddr;

use super::finding::{Check, Finding, Level};
use super::hosted::EXTRA_ROLE;
use super::permissions::PERMISSIONS;
use super::{DoctorSettings, vdo};
use crate::k8s::client::Worker;
use crate::k8s::client::names::DNS_UNPUBLISHED;
use crate::k8s::client::request::Failure;
use crate::k8s::publish::inspect::{self, PublishedSlice};
use crate::k8s::publish::rights::{self, Part};

const KUBERNETES: Check = Check("kubernetes");
const DNS: Check = Check("dns");
const TOPOLOGY: Check = Check("topology");

const APPLY_RBAC: &str = "apply the chart's RBAC, and run doctor in the agent's pod";
const DEFAULT_DOMAIN: &str = "cluster.local";

/// The names that the control plane dials.
#[derive(Default)]
pub(super) struct Names {
    pub proxy: Option<String>,
    pub node_api: Option<String>,
}

pub(super) async fn examine(settings: &DoctorSettings) -> (Vec<Finding>, Names) {
    let mut names = Names::default();
    let Some(name) = settings.node_name.clone() else {
        return (vec![KUBERNETES.ok("not in use: there is no --node-name")], names);
    };
    let reached = async {
        let worker = Worker { name, connection: settings.connection.clone().open()? };
        anyhow::Ok((inspect::addresses(&worker).await?, worker))
    };
    let (addresses, worker) = match reached.await {
        Ok(reached) => reached,
        Err(error) => {
            let fix = format!("check --node-name and the way to the API server; {APPLY_RBAC}");
            return (
                vec![KUBERNETES.failure(format!("cannot read the Node: {error:#}"), fix)],
                names,
            );
        }
    };

    let mut findings = vec![KUBERNETES.ok(format!("Node {} is readable", worker.name))];
    let (of_rights, publishes_dns) = match settings.is_hosted {
        true => (hosted_rights(&worker).await, rights::DNS.lacking(&worker).await == Ok(vec![])),
        false => (own_rights(&worker, settings.probe_only).await, !settings.probe_only),
    };
    findings.extend(or_unknown(PERMISSIONS, of_rights));
    if publishes_dns {
        findings.extend(or_unknown(DNS, dns(&worker, &addresses, &mut names).await));
    }
    let classes = vdo::examine_classes(&worker.connection).await;
    for (check, found) in [(TOPOLOGY, topology(&worker).await), (vdo::VDO, classes)] {
        match found {
            Err(failure) if settings.is_hosted => findings.push(check.unknown(failure, EXTRA_ROLE)),
            found => findings.extend(or_unknown(check, found)),
        }
    }
    (findings, names)
}

fn or_unknown(check: Check, findings: Result<Vec<Finding>, Failure>) -> Vec<Finding> {
    findings.unwrap_or_else(|failure| vec![check.unknown(failure, APPLY_RBAC)])
}

/// simplyblock's account has to do for SPDK's pods. The rest is an offer.
async fn hosted_rights(worker: &Worker) -> Result<Vec<Finding>, Failure> {
    let offers = [
        rights::LABELS,
        rights::CONDITIONS,
        rights::DNS,
        rights::LEASE,
        rights::STORAGE_AGENT,
        rights::EVENTS,
    ];
    let offers = offers.map(|part| (part, Level::Warning, EXTRA_ROLE));
    let needed = (rights::PODS, Level::Failure, "restore simplyblock's own role");
    let mut findings = Vec::new();
    for (part, level, fix) in [needed].into_iter().chain(offers) {
        let (name, lacking) = (part.name, part.lacking(worker).await?.join(", "));
        if !lacking.is_empty() {
            let summary = format!("{name} are off: the service account may not {lacking}");
            findings.push(PERMISSIONS.at(level, summary, fix));
        }
    }
    if findings.is_empty() {
        findings.push(PERMISSIONS.ok("the service account has every right that the agent can use"));
    }
    Ok(findings)
}

async fn own_rights(worker: &Worker, probe_only: bool) -> Result<Vec<Finding>, Failure> {
    let all = [rights::LABELS, rights::CONDITIONS, rights::DNS, rights::LEASE];
    let needed: &[Part] = if probe_only { &all[..1] } else { &all };
    let mut lacking = Vec::new();
    for part in needed {
        lacking.extend(part.lacking(worker).await?);
    }
    // The worker does its job without a StorageAgent.
    let level = if lacking.is_empty() { Level::Warning } else { Level::Failure };
    if !probe_only {
        lacking.extend(rights::STORAGE_AGENT.lacking(worker).await?);
    }
    let summary = format!("the service account may not {}", lacking.join(", "));
    Ok(vec![match lacking.is_empty() {
        true => PERMISSIONS.ok("the service account may publish this worker"),
        false => PERMISSIONS.at(level, summary, APPLY_RBAC),
    }])
}

async fn dns(
    worker: &Worker,
    addresses: &[IpAddr],
    names: &mut Names,
) -> Result<Vec<Finding>, Failure> {
    let records = inspect::records(worker).await?;
    if records.is_empty() {
        let fix =
            format!("start the agent; if it runs, the Node's condition {DNS_UNPUBLISHED} says why");
        return Ok(vec![DNS.failure("this worker has no EndpointSlice", fix)]);
    }
    let domain = cluster_domain();
    let mut findings = Vec::new();
    for record in &records {
        let (namespace, suffix) =
            (&worker.connection.namespace, domain.as_deref().unwrap_or(DEFAULT_DOMAIN));
        let name = format!("{}.{}.{namespace}.svc.{suffix}", record.host, record.service);
        findings.push(check_record(worker, record, addresses, &name, domain.is_some()).await?);
        *(if record.is_node_api { &mut names.node_api } else { &mut names.proxy }) = Some(name);
    }
    Ok(findings)
}

async fn check_record(
    worker: &Worker,
    record: &PublishedSlice,
    addresses: &[IpAddr],
    name: &str,
    can_resolve: bool,
) -> Result<Finding, Failure> {
    let service = &record.service;
    let Some(address) = record.addresses.first().filter(|address| addresses.contains(address))
    else {
        return Ok(DNS.failure(
            format!("the record of {name} lacks the Node's address"),
            "start the agent, which repairs it",
        ));
    };
    Ok(match inspect::is_headless(worker, service).await? {
        None => DNS.failure(
            format!("{name} cannot resolve: there is no Service {service}"),
            "install the chart's Services, or the operator",
        ),
        Some(false) => DNS.failure(
            format!("{name} cannot resolve: {service} is not headless"),
            "re-create the Service with clusterIP: None",
        ),
        Some(true) if !can_resolve => {
            DNS.ok(format!("{name} is published as {address}; only a pod can look it up"))
        }
        Some(true) if resolves_to(name, *address).await => {
            DNS.ok(format!("{name} resolves to {address}"))
        }
        Some(true) => DNS.failure(
            format!("{name} is published, but does not resolve to {address}"),
            "check the cluster's DNS; a denial stays in its cache for up to 30 s",
        ),
    })
}

async fn resolves_to(name: &str, address: IpAddr) -> bool {
    let found = tokio::net::lookup_host((format!("{name}."), 0)).await;
    found.is_ok_and(|mut found| found.any(|found| found.ip() == address))
}

/// Known only in a pod whose resolver is the cluster's.
fn cluster_domain() -> Option<String> {
    std::env::var_os("KUBERNETES_SERVICE_HOST")?;
    let resolver = std::fs::read_to_string("/etc/resolv.conf").ok()?;
    let search = resolver.lines().find_map(|line| line.strip_prefix("search"))?;
    Some(
        search
            .split_whitespace()
            .find_map(|domain| domain.strip_prefix("svc."))?
            .trim_end_matches('.')
            .to_owned(),
    )
}

async fn topology(worker: &Worker) -> Result<Vec<Finding>, Failure> {
    let mismatches = inspect::topology_mismatches(worker).await?;
    if mismatches.is_empty() {
        return Ok(vec![
            TOPOLOGY.ok("no StorageClass names a label that its driver has not registered here"),
        ]);
    }
    let findings = mismatches.iter().map(|mismatch| {
        let (level, effect) = match mismatch.has_usable_term {
            true => (Level::Warning, "has a term that never matches"),
            false => (Level::Failure, "provisions nothing"),
        };
        TOPOLOGY.at(
            level,
            format!(
                "StorageClass {} {effect} here: its allowedTopologies name {}, which {} has not registered in this node's CSINode",
                mismatch.class,
                mismatch.labels.join(", "),
                mismatch.driver,
            ),
            "take that label out of allowedTopologies, and select by it in the PV's node affinity or the pod's",
        )
    });
    Ok(findings.collect())
}
