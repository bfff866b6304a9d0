//! A real API server and DNS.
