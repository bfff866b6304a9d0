//! Kubernetes' quantities.

/// The API server gives a fraction only as whole thousandths.
pub fn thousandths(quantity: &str) -> Option<u64> {
    match quantity.strip_suffix('m') {
        Some(number) => number.parse().ok(),
        None => parse_size::parse_size(quantity).ok().map(|whole| whole.saturating_mul(1000)),
    }
}
