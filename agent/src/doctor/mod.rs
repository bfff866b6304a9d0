//! Finds what is wrong with a worker.
