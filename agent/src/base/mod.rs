//! What any part of the agent may use. Nothing here knows of SPDK, drives or Kubernetes.

pub mod certificates;
pub mod files;
pub mod folders;
pub mod formats;
#[cfg(test)]
pub mod generated;
pub mod health;
pub mod http;
pub mod keyed_locks;
pub mod logging;
pub mod metrics;
pub mod names;
pub mod program;
pub mod settings;
pub mod sys;
pub mod tasks;
pub mod tls;
