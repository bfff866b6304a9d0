//! However SPDK's bytes arrive, only a whole line counts as a reply, and its memory comes back.

#![no_main]

use spdk_client::pieces::read_pieces;
use spdk_client::{MemoryBudget, OutcomeUnknown, Reply};

// Each piece is repeated, so that a short input can make a long reply.
libfuzzer_sys::fuzz_target!(|script: Vec<(u8, &[u8])>| {
    let pieces =
        Vec::from_iter(script.iter().map(|(times, text)| text.repeat(usize::from(*times))));
    let (all, memory) = (pieces.concat(), MemoryBudget::new(usize::MAX));
    match read_pieces(pieces.iter().map(Vec::as_slice), &memory) {
        Ok(line) => {
            assert!(all.starts_with(&line) && line.contains(&b'\n'));
            if let Ok(reply) = Reply::parse(line.clone()) {
                assert!(serde_json::from_slice::<serde::de::IgnoredAny>(&line).is_ok());
                assert!(reply.refusal().is_none() || reply.result::<serde_json::Value>().is_err());
            }
        }
        Err(OutcomeUnknown::Closed { received }) => {
            assert!(received == all.len() && !all.contains(&b'\n'));
        }
        Err(error) => panic!("{error}"),
    }
    assert_eq!(memory.used(), 0);
});
