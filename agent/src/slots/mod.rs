//! Slots: the planned shares of a worker.
