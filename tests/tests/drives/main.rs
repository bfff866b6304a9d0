//! Drives and hugepages: on folders of plain files, and on a real kernel in QEMU.

mod content;
mod guard;
mod guest;
mod hugepages;
mod inventory;
mod rig;
