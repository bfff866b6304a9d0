//! Drives and hugepages, on folders of plain files.

mod content;
mod guard;
mod hugepages;
mod identity;
mod inventory;
mod locate;
mod rig;
mod users;
