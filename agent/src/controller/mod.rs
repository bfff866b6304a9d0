//! The opt-in cluster part.
