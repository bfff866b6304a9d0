//! The table of routes. docs/openapi.json describes each.

use futures::FutureExt;
use futures::future::BoxFuture;

use super::answer::{Answer, DONE};
use super::arguments::Arguments;
use super::worker::Worker;
use super::{config, drives, info, keys, network, processes, threads};

const PREFIX: &str = "/snode/";

pub struct Route {
    pub method: &'static str,
    pub name: &'static str,
    pub effect: Effect,
    pub serve: for<'a> fn(&'a Worker, &'a Arguments) -> BoxFuture<'a, Answer>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Reads,
    /// Reads what only the agent in charge knows.
    ReadsInstances,
    /// Is audited, holds a handover off, and runs to its end.
    Changes,
}

/// `$serve` takes the worker, and the arguments in whatever type it wants them.
macro_rules! route {
    ($method:ident $name:literal, $effect:ident, $serve:path) => {
        Route {
            method: stringify!($method),
            name: $name,
            effect: Effect::$effect,
            serve: |worker, arguments| {
                async move { $serve(worker, arguments.parse()?).await }.boxed()
            },
        }
    };
}

static ROOT: Route = route!(GET "/", Reads, greet);

static ROUTES: &[Route] = &[
    route!(GET "check", Reads, do_nothing),
    route!(GET "info", Reads, info::describe),
    route!(GET "scan_devices", Reads, info::scan_devices),
    route!(GET "blockdevices", Reads, info::block_devices),
    route!(POST "spdk_process_start", Changes, processes::start),
    route!(GET "spdk_process_is_up", ReadsInstances, processes::is_up),
    route!(GET "spdk_process_kill", Changes, processes::kill),
    route!(GET "spdk_process_cleanup", Changes, processes::kill),
    route!(GET "spdk_thread_state", Reads, threads::sample),
    route!(POST "persist_node_config", Changes, config::persist),
    route!(POST "apply_config", Changes, config::apply),
    route!(GET "read_allowed_list", ReadsInstances, config::allowed_cpus),
    route!(POST "recalculate_cores_distribution", Reads, config::recalculate_roles),
    route!(POST "bind_device_to_spdk", Changes, drives::bind_to_spdk),
    route!(POST "bind_device_to_nvme", Changes, drives::bind_to_kernel),
    route!(POST "format_device_with_4k", Changes, drives::format),
    route!(POST "make_gpt_partitions", Changes, drives::partition),
    route!(POST "delete_dev_gpt_partitions", Changes, drives::delete_partitions),
    route!(POST "wipe_block_device", Changes, drives::wipe),
    route!(GET "ifc_is_tcp", Reads, network::is_tcp),
    route!(GET "ifc_is_roce", Reads, network::is_roce),
    route!(GET "ping_ip", Reads, network::ping),
    route!(POST "write_key_file", Changes, keys::write),
    // These have work to do only under Docker.
    route!(POST "set_hugepages", Reads, do_nothing),
    route!(GET "spdk_proxy_restart", Reads, do_nothing),
    route!(POST "join_swarm", Reads, do_nothing),
    route!(GET "leave_swarm", Reads, do_nothing),
];

impl Route {
    pub fn at(path: &str) -> Option<&'static Self> {
        match path.trim_end_matches('/') {
            "" => Some(&ROOT),
            path => ROUTES.iter().find(|route| Some(route.name) == path.strip_prefix(PREFIX)),
        }
    }
}

/// The arguments of a route that has none.
pub type Ignored = serde::de::IgnoredAny;

async fn greet(_: &Worker, _: Ignored) -> Answer {
    Ok("Live".into())
}

async fn do_nothing(_: &Worker, _: Ignored) -> Answer {
    Ok(DONE)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::Value;

    use super::*;

    #[test]
    fn the_openapi_description_has_these_routes_and_no_others() {
        let description: Value =
            serde_json::from_str(include_str!("../../../docs/openapi.json")).unwrap();
        let mut described = BTreeSet::new();
        for (path, methods) in description["paths"].as_object().unwrap() {
            for (method, operation) in methods.as_object().unwrap() {
                described.insert((
                    method.to_uppercase(),
                    path.clone(),
                    operation["x-audited"] == true,
                ));
            }
        }
        let served = ROUTES.iter().map(|route| (route, format!("{PREFIX}{}", route.name)));
        let served = (served.chain([(&ROOT, "/".into())]))
            .map(|(route, path)| (route.method.to_owned(), path, route.effect == Effect::Changes));
        assert_eq!(described, served.collect());
    }
}
