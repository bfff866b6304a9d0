//! The node API.
