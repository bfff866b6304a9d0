//! A simulator in a temporary folder, and requests for it.

use std::path::PathBuf;
use std::time::Duration;

use spdk_client::sim::{Options, Simulator};
use spdk_client::{Client, Config, Request};
use tempfile::TempDir;

/// Reached only when a test fails.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn socket(&self) -> PathBuf {
        self.0.path().join("spdk.sock")
    }

    pub fn simulator(&self) -> Simulator {
        Simulator::start(self.socket(), Options::default()).unwrap()
    }

    pub fn client(&self, adjust: impl FnOnce(&mut Config)) -> Client {
        let mut config = Config::default();
        config.timeout = PATIENCE;
        adjust(&mut config);
        Client::new(self.socket(), config)
    }
}

pub fn version() -> Request {
    Request::new("spdk_get_version", None).unwrap()
}

/// A call that SPDK answers once the bdev "late" exists, or after an hour.
pub fn slow() -> Request {
    Request::parse(
        r#"{"id":1,"method":"bdev_get_bdevs","params":{"name":"late","timeout":3600000}}"#,
    )
    .unwrap()
}

pub async fn until(mut condition: impl FnMut() -> bool) {
    let polling = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(PATIENCE, polling).await.expect("the condition never held");
}
