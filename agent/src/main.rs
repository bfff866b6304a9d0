//! spdk-agent: the node agent for SPDK storage workers.

mod app;
mod capabilities;
mod cli;
mod controller;
mod daemon;
mod devices;
mod doctor;
mod files;
mod health;
mod host;
mod http;
mod instances;
mod k8s;
mod logging;
mod metrics;
mod node_api;
mod ops;
mod pods;
mod program;
mod proxy;
mod settings;
mod signals;
mod slots;
mod spdk_metrics;
mod status;
mod sys;
mod tls;

fn main() -> std::process::ExitCode {
    cli::main()
}
