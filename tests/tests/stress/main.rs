//! The process as a whole, under what a bad day brings: a stuck log, crowds, and stray signals.

// It tells clippy that the helpers are test code too.
#![cfg(test)]

mod descriptors;
mod fixtures;
mod labels;
mod log;
mod memory;
mod signals;
