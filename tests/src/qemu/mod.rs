//! A real kernel in QEMU.
