//! `configure`, `slots` and the config condition, on folders that stand in for workers.

#![cfg(test)]

mod amending;
mod choosing;
mod condition;
mod cores;
mod daemonset;
mod fitness;
mod lblk;
mod mending;
mod oracle;
mod owners;
mod planning;
mod replanning;
mod reruns;
mod rollback;
mod upgrade;
mod worker;
