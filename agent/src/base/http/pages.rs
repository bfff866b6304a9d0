//! Bounds the large replies that the agent makes itself, such as metrics, until they are read.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::footprint::SMALL_REPLY;
use super::peer::Peer;

const BUDGET: usize = 24 << 20;

/// By their address, so that one with many readers counts once.
static PAGES: Mutex<BTreeMap<usize, Page>> = Mutex::new(BTreeMap::new());

struct Page {
    size: usize,
    readers: Vec<Arc<Peer>>,
}

/// Counts `page` until the bytes that are returned are dropped.
///
/// A new page always gets in. The readers of those that have lain unread longest make room,
/// so stuck scrapers cannot keep a prompt one out.
pub(super) fn hold(page: Bytes, reader: &Arc<Peer>) -> Bytes {
    if page.len() <= SMALL_REPLY {
        return page;
    }
    let (mut pages, address) = (PAGES.lock(), page.as_ptr().addr());
    let entry = pages.entry(address).or_insert(Page { size: page.len(), readers: Vec::new() });
    entry.readers.push(Arc::clone(reader));
    while pages.values().map(|page| page.size).sum::<usize>() > BUDGET {
        let last_read = |page: &Page| page.readers.iter().map(|reader| reader.phase().1).max();
        let others = pages.iter().filter(|(other, _)| **other != address);
        let Some((&stalest, _)) = others.min_by_key(|(_, page)| last_read(page)) else { break };
        pages.remove(&stalest).into_iter().flat_map(|page| page.readers).for_each(|it| it.evict());
    }
    Bytes::from_owner(Reading { page, reader: Arc::clone(reader) })
}

struct Reading {
    page: Bytes,
    reader: Arc<Peer>,
}

impl AsRef<[u8]> for Reading {
    fn as_ref(&self) -> &[u8] {
        &self.page
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        let (mut pages, address) = (PAGES.lock(), self.page.as_ptr().addr());
        let Some(page) = pages.get_mut(&address) else { return };
        page.readers.retain(|reader| !Arc::ptr_eq(reader, &self.reader));
        if page.readers.is_empty() {
            pages.remove(&address);
        }
    }
}
