//! The node API, on a worker without a cluster.

// It tells clippy that the helpers are test code too.
#![cfg(test)]

mod access;
mod config;
mod drives;
mod handover;
mod inventory;
mod openapi;
mod requests;
mod tenants;
mod threads;
