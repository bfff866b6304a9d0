//! Typed calls. Import [`SpdkClient`] to get them on a [`Client`](crate::Client).
//!
//! They fail with jsonrpsee's [`ClientError`]: `Call` when SPDK said no,
//! `ParseError` for a result of another shape, and otherwise `Transport`, which
//! holds this crate's [`Error`](crate::Error).

mod drives;
mod statistics;
mod transport;
mod types;

pub use drives::*;
pub use jsonrpsee::core::ClientError;
use jsonrpsee::proc_macros::rpc;
pub use statistics::*;
pub use transport::WithOptions;
pub use types::*;

/// The calls that spdk-agent makes on its own behalf.
#[rpc(client)]
pub trait Spdk {
    /// SPDK's version. It answers this even before it is initialised.
    #[method(name = "spdk_get_version")]
    async fn spdk_get_version(&self) -> Result<Version, ErrorObjectOwned>;

    /// Lists all bdevs, or the one called `name`.
    #[method(name = "bdev_get_bdevs", param_kind = map)]
    async fn bdev_get_bdevs(&self, name: Option<&str>) -> Result<Vec<Bdev>, ErrorObjectOwned>;

    /// Creates a RAM disk, and returns its name.
    #[method(name = "bdev_malloc_create", param_kind = map)]
    async fn bdev_malloc_create(
        &self,
        name: &str,
        num_blocks: u64,
        block_size: u32,
    ) -> Result<String, ErrorObjectOwned>;

    /// Creates an lvol store on a bdev, and returns its UUID.
    #[method(name = "bdev_lvol_create_lvstore", param_kind = map)]
    async fn bdev_lvol_create_lvstore(
        &self,
        bdev_name: &str,
        lvs_name: &str,
    ) -> Result<String, ErrorObjectOwned>;

    /// Creates a volume, and returns its UUID.
    #[method(name = "bdev_lvol_create", param_kind = map)]
    async fn bdev_lvol_create(
        &self,
        lvs_name: &str,
        lvol_name: &str,
        size_in_mib: u64,
    ) -> Result<String, ErrorObjectOwned>;

    /// The I/O of every bdev.
    #[method(name = "bdev_get_iostat")]
    async fn bdev_get_iostat(&self) -> Result<IoStats, ErrorObjectOwned>;

    /// Lists the lvol stores.
    #[method(name = "bdev_lvol_get_lvstores")]
    async fn bdev_lvol_get_lvstores(&self) -> Result<Vec<Lvstore>, ErrorObjectOwned>;

    /// Lists the attached NVMe controllers, local and remote.
    #[method(name = "bdev_nvme_get_controllers")]
    async fn bdev_nvme_get_controllers(&self) -> Result<Vec<NvmeController>, ErrorObjectOwned>;

    /// Has a controller send its health log. It ends only when the drive has answered.
    #[method(name = "bdev_nvme_get_controller_health_info", param_kind = map)]
    async fn bdev_nvme_get_controller_health_info(
        &self,
        name: &str,
    ) -> Result<ControllerHealth, ErrorObjectOwned>;

    /// How busy each core is.
    #[method(name = "framework_get_reactors")]
    async fn framework_get_reactors(&self) -> Result<Reactors, ErrorObjectOwned>;

    /// How busy each thread is.
    #[method(name = "thread_get_stats")]
    async fn thread_get_stats(&self) -> Result<Threads, ErrorObjectOwned>;

    /// How each module uses the buffer pools.
    #[method(name = "iobuf_get_stats")]
    async fn iobuf_get_stats(&self) -> Result<Vec<IobufUse>, ErrorObjectOwned>;

    /// Lists the NVMe-oF subsystems.
    #[method(name = "nvmf_get_subsystems")]
    async fn nvmf_get_subsystems(&self) -> Result<Vec<Subsystem>, ErrorObjectOwned>;

    /// The NVMe-oF target's queue pairs and commands.
    #[method(name = "nvmf_get_stats")]
    async fn nvmf_get_stats(&self) -> Result<NvmfStats, ErrorObjectOwned>;
}
