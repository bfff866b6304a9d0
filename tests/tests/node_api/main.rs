//! The node API, through HTTP and through simplyblock's own clients.

mod access;
mod config;
mod drives;
mod guest;
mod handover;
mod inventory;
mod openapi;
mod orders;
mod requests;
mod rig;
mod threads;
