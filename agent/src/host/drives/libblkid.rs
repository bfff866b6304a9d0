//! Asks libblkid for a device's signatures, through util-linux's `wipefs`.
//!
//! `blkid -p` would stop at the first, and pass over one whose checksum is wrong.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::time::Duration;

use anyhow::Context;
use probes::block::{Volume, size_of};
use probes::{Host, Unreadable};
use serde::Deserialize;

use crate::base::program;

const TIMEOUT: Duration = Duration::from_secs(30);

/// A format's magic bytes on a device.
#[derive(Debug, PartialEq)]
pub(super) struct Mark {
    /// libblkid's name, such as `nilfs2`.
    pub format: String,
    pub offset: u64,
    pub length: u64,
}

impl Mark {
    /// Whether it belongs to a kind of partition table whose entries we read ourselves.
    pub fn is_gpt_or_mbr(&self) -> bool {
        ["gpt", "PMBR", "dos"].contains(&self.format.as_str())
    }
}

/// Every mark on `volume`, whose `node` the caller has opened, and so checked.
pub(super) fn marks(host: &Host, volume: &Volume, node: &File) -> Result<Vec<Mark>, Unreadable> {
    // A support bundle's nodes are empty, and libblkid takes that for an error.
    if size_of(node).is_ok_and(|size| size == 0) {
        return Ok(Vec::new());
    }
    let node = host.path(volume.device_path());
    let flags = ["--no-act", "--json", "--output", "TYPE,OFFSET,LENGTH", "--"].map(OsStr::new);
    let arguments = [&flags[..], &[node.as_os_str()]].concat();
    let listing = program::finish(program::command("wipefs").args(arguments), TIMEOUT)
        .and_then(|text| parse(&text));
    listing.map_err(|error| Unreadable {
        path: volume.device_path(),
        source: io::Error::other(format!("the search for signatures failed: {error:#}")),
    })
}

fn parse(listing: &str) -> anyhow::Result<Vec<Mark>> {
    #[derive(Deserialize)]
    struct Listing {
        signatures: Vec<Row>,
    }
    #[derive(Deserialize)]
    struct Row {
        #[serde(rename = "type")]
        format: String,
        offset: String,
        /// A number or a string, by the version.
        length: serde_json::Value,
    }

    // Old versions print nothing for a blank device.
    if listing.trim().is_empty() {
        return Ok(Vec::new());
    }
    let Listing { signatures } = serde_json::from_str(listing).context("unexpected output")?;
    let mark = |Row { format, offset, length }| {
        let offset = u64::from_str_radix(offset.trim_start_matches("0x"), 16)?;
        anyhow::Ok(Mark { format, offset, length: length.to_string().trim_matches('"').parse()? })
    };
    signatures.into_iter().map(|row| mark(row).context("unexpected output")).collect()
}
