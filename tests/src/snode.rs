//! simplyblock's own `SNodeClient`.
