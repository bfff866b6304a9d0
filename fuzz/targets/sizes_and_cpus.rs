//! A size or a set of CPUs is refused, or means the same when it is written out and read again.

#![no_main]

#[expect(dead_code, reason = "only its parsers are wanted here")]
#[path = "../../agent/src/host/slots/cpus.rs"]
mod cpus;
#[path = "../../agent/src/host/slots/size.rs"]
mod size;

use probes::cpu::parse_list;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(bytes) = size::size(text) {
        assert_eq!(size::size(&bytes.to_string()), Ok(bytes));
    }
    if let Some(list) = parse_list(text).filter(|list| !list.is_empty()) {
        assert!(list.is_sorted_by(|low, high| low < high));
        assert_eq!(parse_list(&cpus::ranges(&list)), Some(list));
    }
    if let Ok(list) = cpus::parse_mask(text) {
        assert!(list.iter().all(|cpu| *cpu < cpus::MAX_CPUS));
        assert_eq!(cpus::parse_mask(&cpus::mask(&list)).ok(), Some(list));
    }
    if let Ok(pairs) = cpus::parse_l_cores(text) {
        let list = Vec::from_iter(pairs.iter().map(|(_, cpu)| *cpu));
        let again = cpus::parse_l_cores(&cpus::l_cores(&list)).expect("our own l-cores");
        assert!(again.into_iter().eq(list.into_iter().enumerate()));
    }
});
