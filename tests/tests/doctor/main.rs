//! `spdk-agent doctor`, on folders that stand in for workers and in a real control plane.

#![cfg(test)]

mod advice;
mod bundle;
mod cluster;
mod host;
mod patient;
mod serving;
