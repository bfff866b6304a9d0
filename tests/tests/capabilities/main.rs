//! Capabilities: on folders of plain files, and on real kernels in QEMU.

mod command;
mod daemon;
mod guest;
mod host;
mod kernels;
