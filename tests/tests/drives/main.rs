//! Drives and hugepages, on folders of plain files.

mod content;
mod guard;
mod hugepages;
mod identity;
mod inventory;
mod rig;
mod users;
