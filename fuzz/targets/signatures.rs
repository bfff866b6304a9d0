//! No content of a drive may crash its inspection, or make it name bytes beyond the drive's end.

#![no_main]

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use probes::partitions::Table;
use probes::signatures;

const MAX_SIZE: u32 = 2 << 20;

static DRIVE: LazyLock<File> = LazyLock::new(|| tempfile::tempfile_in("/dev/shm").expect("a file"));

/// Whether it counts from the drive's end, its sector, and its bytes.
type Patch<'a> = (bool, u8, &'a [u8]);

libfuzzer_sys::fuzz_target!(|drive: (u32, Vec<Patch<'_>>)| {
    let (size, patches) = drive;
    let size = u64::from(size % MAX_SIZE);
    DRIVE.set_len(0).expect("an empty file");
    for (is_from_end, sector, bytes) in patches {
        let distance = u64::from(sector) * 512;
        let offset = if is_from_end { size.saturating_sub(distance) } else { distance };
        DRIVE.write_all_at(bytes, offset).expect("a write");
    }
    DRIVE.set_len(size).expect("a size");

    // A wipe writes where these point.
    for signature in signatures::find(&DRIVE).expect("a readable drive") {
        assert!(signature.offset + signature.length as u64 <= size, "{signature:?}");
    }
    if let Some(table) = Table::read(&DRIVE).expect("a readable drive") {
        assert!(table.entries.is_sorted_by(|first, next| first.index < next.index));
    }
});
