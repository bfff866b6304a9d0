//! Kubernetes: the Node, its slices and its Lease.
