//! Bdevs on files. An lvol store on one is kept in its file, and found there by the next simulator.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::Target;
use super::bdev::{Bdev, Claim, Disk, Kind};
use super::iostat::Reads;
use super::lvol::Volume;
use super::lvstore::Store;
use crate::sim::members::Members;
use crate::sim::reply::{Answer, Error};

/// Begins a file that a simulator has written to. A line of JSON follows.
const MAGIC: &[u8] = b"SPDK simulator 1";
/// A file that begins with as many zeros counts as blank.
const BLANK_BYTES: u64 = 1 << 20;

pub struct Backing {
    pub filename: String,
    /// Whether the caller has chosen the block size.
    pub has_own_block_size: bool,
    pub readonly: bool,
    pub fallocate: bool,
    /// Only a blank file or one of ours is ever written to.
    writable: Option<File>,
}

#[derive(Serialize, Deserialize)]
struct Content {
    store: Store,
    /// Each with its UUID and its number of blocks.
    volumes: Vec<(String, u64, Volume)>,
}

pub fn create(target: &mut Target, mut params: Members) -> Answer {
    let (name, filename): (String, String) =
        (params.required("name")?, params.required("filename")?);
    let block_size = params.optional::<u32>("block_size")?.filter(|size| *size != 0);
    let readonly = params.optional("readonly")?.unwrap_or(false);
    let fallocate = params.optional("fallocate")?.unwrap_or(false);
    params.finish()?;

    let (has_own_block_size, block_size) = (block_size.is_some(), block_size.unwrap_or(512));
    let size = std::fs::metadata(&filename).map_err(errno)?;
    let size = size.is_file().then_some(size.len()).ok_or(Errno::EINVAL)?;
    if block_size < 512 || !block_size.is_power_of_two() || size % u64::from(block_size) != 0 {
        return Err(Errno::EINVAL.into());
    }
    let file = File::options().read(true).write(!readonly).open(&filename).map_err(errno)?;
    let (is_ours, content) = examine(&file).map_err(errno)?;
    let writable = (is_ours && !readonly).then_some(file);
    let backing = Backing { filename, has_own_block_size, readonly, fallocate, writable };
    let disk = Disk { uuid: None, block_size, num_blocks: size / u64::from(block_size) };
    let answer = disk.register(target, name.clone(), Kind::Aio(backing))?;
    // As in SPDK, a store that cannot be loaded leaves a plain bdev.
    let _ = content.map(|content| load(target, name, content));
    Ok(answer)
}

/// Whether the file is blank or ours, and its store.
fn examine(file: &File) -> io::Result<(bool, Option<Content>)> {
    let (mut reader, mut head) = (BufReader::new(file), Vec::new());
    reader.by_ref().take(MAGIC.len() as u64).read_to_end(&mut head)?;
    if head != MAGIC {
        reader.take(BLANK_BYTES).read_to_end(&mut head)?;
        return Ok((head.iter().all(|byte| *byte == 0), None));
    }
    let mut line = Vec::new();
    reader.read_until(b'\n', &mut line)?;
    Ok((true, serde_json::from_slice(&line).ok()))
}

fn load(target: &mut Target, base: String, content: Content) -> Result<(), Errno> {
    let (uuid, block_size) = (content.store.uuid.clone(), content.store.block_size);
    let mut store = content.store;
    store.base_bdev.clone_from(&base);
    target.stores.insert(store)?;
    target.bdevs.get_mut(&base)?.claim = Some(Claim::Store { uuid });
    content.volumes.into_iter().try_for_each(|(uuid, num_blocks, volume)| {
        let (name, kind, reads) =
            (uuid.clone(), Kind::Volume(volume), Reads::after_examine(block_size));
        target.bdevs.insert(Bdev { name, uuid, block_size, num_blocks, kind, claim: None, reads })
    })
}

/// Brings each file up to date with the store on its bdev, or with the lack of one.
pub fn write_stores(target: &Target) -> Result<(), Error> {
    for base in target.bdevs.iter() {
        let Kind::Aio(Backing { writable: Some(file), .. }) = &base.kind else { continue };
        let content = target.stores.iter().find(|it| it.base_bdev == base.name).map(|store| {
            let volumes = target.bdevs.iter().filter_map(|bdev| {
                let volume = bdev.volume().filter(|volume| volume.store == store.uuid)?;
                Some((bdev.uuid.clone(), bdev.num_blocks, volume.clone()))
            });
            Content { store: store.clone(), volumes: volumes.collect() }
        });
        let line = serde_json::to_vec(&content).map_err(|it| Error::internal(it.to_string()))?;
        file.write_all_at(&[MAGIC, &line, b"\n"].concat(), 0).map_err(errno)?;
    }
    Ok(())
}

fn errno(error: io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EIO, Errno::from_raw)
}
