//! Probes the kernel, and loads its modules.
