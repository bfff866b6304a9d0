//! What SPDK knows, for Prometheus.
