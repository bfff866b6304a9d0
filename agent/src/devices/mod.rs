//! Changes to drives and hugepages.
