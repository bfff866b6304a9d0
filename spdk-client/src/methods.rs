//! The methods that releases of SPDK are known to have.

const RELEASES: [&str; 3] = [
    include_str!("../tests/fixtures/methods-26.09.txt"),
    include_str!("../tests/fixtures/methods-26.05.txt"),
    include_str!("../tests/fixtures/methods-24.05.txt"),
];

/// The methods of SPDK 26.09, 26.05 and 24.05, with all optional modules. A name may come more than once.
pub fn known_methods() -> impl Iterator<Item = &'static str> {
    RELEASES.into_iter().flat_map(str::lines)
}
