//! The agent in front of a plain SPDK, for people and programs other than simplyblock's control plane.

#![cfg(test)]

mod audit;
mod batches;
mod ops;
mod rig;
mod users;
