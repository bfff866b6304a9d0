//! A client for SPDK's JSON-RPC socket that runs each call at most once.
//!
//! SPDK's server is easy to hurt: it hangs up on a request that it cannot
//! parse, waits for ever on an incomplete one, has 64 connections for all of
//! its clients, and cannot cancel a call. This crate keeps to the one pattern
//! that is safe: a single checked request in flight on each kept connection.
//!
//! - [`Request`] checks a body without rebuilding it.
//!   It also tells whether the call is read-only, and what it names. [`Batch`] splits an array of them.
//! - [`Client`] sends it over a pool of connections, and returns the [`Reply`].
//! - [`Class`] puts a call in a [`Lane`], and lets identical listings run as one.
//! - [`Error`] tells "not sent" from "outcome unknown" from "SPDK said no".
//! - [`api::SpdkClient`] adds typed calls to [`Client`].
//! - [`Monitor`] follows whether SPDK is there, and [`is_provably_dead`] says
//!   when it certainly is not.
//! - The `sim` feature adds a simulator of SPDK, for tests.
//!
//! ```no_run
//! use spdk_client::api::SpdkClient;
//! use spdk_client::{Client, Config, Request};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::new("/var/tmp/spdk.sock", Config::default());
//! println!("{}", client.spdk_get_version().await?.version);
//!
//! let request = Request::parse(r#"{"id":1,"method":"bdev_get_bdevs"}"#)?;
//! let bdevs: Vec<serde_json::Value> = client.call(&request).await?.result()?;
//! println!("{} bdevs", bdevs.len());
//! # Ok(())
//! # }
//! ```

pub mod api;
mod batch;
mod client;
mod connection;
mod effects;
mod error;
mod exchange;
mod framing;
mod lanes;
mod limits;
mod lock;
mod members;
mod memory;
mod methods;
mod monitor;
mod options;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod pieces;
mod pool;
mod read_only;
mod reply;
mod request;
#[cfg(feature = "sim")]
pub mod sim;
mod snapshot;

pub use batch::Batch;
pub use client::Client;
pub use effects::current_name;
pub use error::{Error, NotSent, OutcomeUnknown, RpcError};
pub use lanes::{Class, Lane};
pub use limits::{Limits, TooLarge};
pub use lock::is_provably_dead;
pub use memory::{MemoryBudget, Reservation};
pub use methods::known_methods;
pub use monitor::{Link, Monitor};
pub use options::{CallOptions, Config};
pub use reply::Reply;
pub use request::{InvalidRequest, Request};
pub use snapshot::{Blockage, CallInfo, Snapshot, Stage};
