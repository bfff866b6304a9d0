//! A folder of plain files that stands in for a host.
