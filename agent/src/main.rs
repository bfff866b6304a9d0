//! spdk-agent: the node agent for SPDK storage workers.

mod app;
mod cli;
mod health;
mod http;
mod instances;
mod logging;
mod metrics;
mod ops;
mod proxy;
mod settings;
mod signals;
mod status;
mod tls;

fn main() -> std::process::ExitCode {
    cli::main()
}
