//! Decides about the worker, and changes it.

pub mod capabilities;
pub mod drives;
pub mod fabrics;
pub mod prepare;
pub mod slots;
pub mod vdo;
