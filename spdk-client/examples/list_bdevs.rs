//! Lists the bdevs of a running SPDK.
//!
//! ```text
//! cargo run --example list_bdevs -- /var/tmp/spdk.sock
//! ```

use spdk_client::api::SpdkClient;
use spdk_client::{Client, Config};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let socket = std::env::args_os().nth(1).ok_or("usage: list_bdevs SOCKET")?;
    let client = Client::new(socket, Config::default());

    println!("{}", client.spdk_get_version().await?.version);
    for bdev in client.bdev_get_bdevs(None).await? {
        println!("{}: {} blocks of {} bytes", bdev.name, bdev.num_blocks, bdev.block_size);
    }
    Ok(())
}
