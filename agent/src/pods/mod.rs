//! Instances that run in pods.
