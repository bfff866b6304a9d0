//! Capabilities: on folders of plain files, and on real kernels in QEMU.

mod guest;
