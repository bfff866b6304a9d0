//! `configure`, `slots` and the config condition, on folders that stand in for workers.

mod choosing;
mod condition;
mod lblk;
mod mending;
mod oracle;
mod owners;
mod planning;
mod reruns;
mod upgrade;
mod worker;
