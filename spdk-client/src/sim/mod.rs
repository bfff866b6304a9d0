//! The SPDK simulator.
