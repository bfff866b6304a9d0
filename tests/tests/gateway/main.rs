//! The agent in front of a plain SPDK, for people and programs other than simplyblock's control plane.

#![cfg(test)]

mod audit;
mod batches;
mod connect;
mod connect_socket;
mod demo;
mod ops;
mod persist;
mod rig;
mod spdk_tools;
mod suggestions;
mod tool_rig;
mod top;
mod top_live;
mod users;
