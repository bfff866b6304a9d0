//! spdk-agent: the node agent for SPDK storage workers.

mod api;
mod app;
mod base;
mod cli;
mod controller;
mod daemon;
mod doctor;
mod drive_health;
mod gateway;
mod host;
mod instances;
mod k8s;
mod lifecycle;
mod runtimes;

fn main() -> std::process::ExitCode {
    cli::main()
}
