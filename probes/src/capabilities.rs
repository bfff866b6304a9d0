//! What the kernel can do.
