//! Typed calls.

use spdk_client::api::{ClientError, SpdkClient};
use spdk_client::{Error, NotSent};

use crate::rig::Folder;

#[tokio::test]
async fn typed_calls_leave_out_what_spdk_rejects() {
    let folder = Folder::new();
    let (_simulator, client) = (folder.simulator(), folder.client(|_| {}));
    assert_eq!(client.spdk_get_version().await.unwrap().version, "SPDK v24.05");
    client.bdev_malloc_create("base", 16384, 4096).await.unwrap();
    client.bdev_lvol_create_lvstore("base", "store").await.unwrap();
    let uuid = client.bdev_lvol_create("store", "volume", 8).await.unwrap();

    assert_eq!(client.bdev_get_bdevs(None).await.unwrap().len(), 2);
    let volume = client.bdev_get_bdevs(Some("store/volume")).await.unwrap().remove(0);
    assert_eq!((volume.name, volume.num_blocks), (uuid, 2048));
}

#[tokio::test]
async fn typed_errors_tell_a_refusal_from_an_unsent_call() {
    let folder = Folder::new();
    let client = folder.client(|_| {});
    let Err(ClientError::Transport(error)) = client.spdk_get_version().await else {
        panic!("no SPDK runs")
    };
    assert!(
        matches!(error.downcast_ref(), Some(Error::NotSent(NotSent::Unreachable(_)))),
        "{error}"
    );

    let _simulator = folder.simulator();
    let Err(ClientError::Call(refusal)) = client.bdev_get_bdevs(Some("absent")).await else {
        panic!("no such bdev")
    };
    assert_eq!(refusal.code(), -19);
}
