//! The table of routes, from which docs/openapi.json is generated.

use std::net::SocketAddr;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::Value;
use tracing::Instrument;

use super::answer::{Answer, DONE, result};
use super::arguments::{Arguments, NoArguments};
use super::state::RouteState;
use super::{config, drives, fabrics, info, keys, network, processes, threads};

pub const PREFIX: &str = "/snode/";

pub struct Route {
    pub method: &'static str,
    pub name: &'static str,
    pub effect: Effect,
    serve: for<'a> fn(&'a RouteState, &'a Arguments) -> BoxFuture<'a, Answer<Value>>,
    #[cfg(test)]
    pub description: super::openapi::Description,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Reads,
    /// Reads what only the agent in charge knows.
    ReadsInstances,
    /// Is audited, holds a handover off, and runs to its end.
    Changes,
}

/// The types of `$serve`'s arguments and result give the route's schemas. After the summary may come
/// `=> "what the result means"`, and `may_refuse` if a failure can have status 200.
macro_rules! route {
    ($method:ident $name:literal, $effect:ident, $serve:path,
     $summary:literal $(=> $result:literal)? $(, $may_refuse:ident)?) => {
        Route {
            method: stringify!($method),
            name: $name,
            effect: Effect::$effect,
            serve: |state, arguments| {
                async move { result($serve(state, arguments.parse()?).await?) }.boxed()
            },
            #[cfg(test)]
            description: super::openapi::Description {
                summary: $summary,
                result: concat!($($result)?),
                may_refuse: !stringify!($($may_refuse)?).is_empty(),
                schemas: |generator| super::openapi::schemas_of($serve, generator),
            },
        }
    };
}

pub static ROOT: Route =
    route!(GET "/", Reads, greet, "Whether the server is there" => "Always the same");

#[rustfmt::skip]
pub static ROUTES: &[Route] = &[
    route!(GET "check", Reads, do_nothing, "Whether the agent lives"),
    route!(GET "info", Reads, info::describe,
        "The worker's CPUs, memory, interfaces, drives and slots" => "The worker"),
    route!(GET "scan_devices", Reads, info::scan_devices, "The drives of info" => "The drives"),
    route!(GET "blockdevices", Reads, info::block_devices,
        "Every disk and partition" => "Never a partial list"),
    route!(POST "spdk_process_start", Changes, processes::start,
        "Create an instance's pod or container, and open its RPC port"
        => "The pod's name, or true under Docker", may_refuse),
    route!(GET "spdk_process_is_up", ReadsInstances, processes::is_up,
        "Whether an instance runs", may_refuse),
    route!(GET "spdk_process_kill", Changes, processes::kill,
        "End an instance; 200 only once SPDK is gone"),
    route!(GET "spdk_process_cleanup", Changes, processes::kill, "The same as spdk_process_kill"),
    route!(GET "spdk_thread_state", Reads, threads::sample,
        "What SPDK's threads did over one second" => "Times are in clock ticks", may_refuse),
    route!(POST "persist_node_config", Changes, config::persist,
        "Edit the first slot that numa_node, ssd_list and lblk_serials select", may_refuse),
    route!(POST "apply_config", Changes, config::apply,
        "Check the config against the host, and reserve its hugepages"),
    route!(GET "read_allowed_list", ReadsInstances, config::allowed_cpus,
        "The CPUs that the latest SPDK container was given"
        => "Empty unless written since the latest start"),
    route!(POST "recalculate_cores_distribution", Reads, config::recalculate_roles,
        "Give each of the cores its role" => "Each role's positions in cores"),
    route!(POST "bind_device_to_spdk", Changes, drives::bind_to_spdk,
        "Bind a drive to vfio-pci or uio_pci_generic"),
    route!(POST "bind_device_to_nvme", Changes, drives::bind_to_kernel,
        "Give a drive back to the kernel"),
    route!(POST "format_device_with_4k", Changes, drives::format,
        "Wipe a configured drive, and format it to 4 KiB sectors", may_refuse),
    route!(POST "make_gpt_partitions", Changes, drives::partition,
        "Partition an nbd device that SPDK exports", may_refuse),
    route!(POST "delete_dev_gpt_partitions", Changes, drives::delete_partitions,
        "Write an empty GPT to a drive that is configured, or that a restart has added",
        may_refuse),
    route!(POST "wipe_block_device", Changes, drives::wipe,
        "Wipe the signatures of a configured block device", may_refuse),
    route!(GET "ifc_is_tcp", Reads, network::is_tcp,
        "Whether an interface has an IPv4 address" => "False also if there is none of that name"),
    route!(GET "ifc_is_roce", Reads, network::is_roce,
        "Whether an interface leads to an RDMA device"
        => "False also if there is none of that name"),
    route!(GET "ping_ip", Reads, network::ping,
        "Ping an address; refused if it does not reply"
        => "Whether ifname has a carrier", may_refuse),
    route!(POST "write_key_file", Changes, keys::write,
        "Store a key for SPDK's keyring" => "The file's path, as SPDK sees it"),
    route!(POST "set_hugepages", Changes, config::set_hugepages,
        "Under Docker, reserve the config's hugepages; otherwise nothing"),
    route!(GET "spdk_proxy_restart", Changes, processes::restart_proxy,
        "Under Docker, restart a proxy container of simplyblock's; otherwise nothing", may_refuse),
    route!(POST "join_swarm", Reads, do_nothing, "Does nothing"),
    route!(GET "leave_swarm", Reads, do_nothing, "Does nothing"),
];

/// They exist only with `--runtime docker`.
#[rustfmt::skip]
pub static DOCKER_ROUTES: &[Route] = &[
    route!(POST "nvme_connect", Changes, fabrics::connect,
        "Connect the worker to an NVMe/TCP subsystem", may_refuse),
    route!(POST "disconnect_nqn", Changes, fabrics::disconnect,
        "Disconnect a subsystem that the host does not use" => "Always 0", may_refuse),
];

impl Route {
    pub fn at(path: &str, is_docker: bool) -> Option<&'static Self> {
        let mut routes = ROUTES.iter().chain(DOCKER_ROUTES.iter().filter(|_| is_docker));
        match path.trim_end_matches('/') {
            "" => Some(&ROOT),
            path => routes.find(|route| Some(route.name) == path.strip_prefix(PREFIX)),
        }
    }

    /// Serves one request, in a span that tells which request a log line belongs to.
    pub async fn call(
        &self,
        state: &RouteState,
        arguments: &Arguments,
        caller: SocketAddr,
    ) -> Answer<Value> {
        let span = tracing::info_span!("request", route = self.name, %caller);
        (self.serve)(state, arguments).instrument(span).await
    }
}

#[derive(serde::Serialize, schemars::JsonSchema)]
enum Greeting {
    Live,
}

async fn greet(_: &RouteState, _: NoArguments) -> Answer<Greeting> {
    Ok(Greeting::Live)
}

async fn do_nothing(_: &RouteState, _: NoArguments) -> Answer {
    Ok(DONE)
}
