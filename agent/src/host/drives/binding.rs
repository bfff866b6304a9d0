//! Moves a drive between the kernel's driver and SPDK's.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use probes::block::{self, Access, Disk};
use probes::nvme::{Controller, KERNEL_DRIVER};
use probes::{PciAddress, pci};

use super::driver::{BindOptions, Choice, choose};
use super::guard::{Lock, Permit};
use super::ioctl::Admin;
use super::{Claim, Drives, Target, patiently, set};

const NO_IOMMU_MODE: &str = "/sys/module/vfio/parameters/enable_unsafe_noiommu_mode";
/// The kernel finds a drive's namespaces some time after the bind. The control plane waits 30 s.
const SCAN_PATIENCE: Duration = Duration::from_secs(25);

/// A drive's driver, and the only driver that the kernel may give it.
#[derive(Debug, PartialEq)]
struct Binding {
    driver: Option<String>,
    pinned: Option<String>,
}

impl Binding {
    fn kernel() -> Self {
        Self { driver: Some(KERNEL_DRIVER.into()), pinned: None }
    }
}

impl Drives {
    /// Whether [`Drives::bind_to_spdk`] would be refused, with nothing changed.
    pub fn check_bind(
        &self,
        address: PciAddress,
        claim: Claim,
        options: &BindOptions,
    ) -> anyhow::Result<()> {
        self.plan_bind(&self.controller(address)?, claim, options).map(drop)
    }

    /// Hands a drive to SPDK, and returns its driver. One that is there already is left alone.
    pub fn bind_to_spdk(
        &self,
        address: PciAddress,
        claim: Claim,
        options: &BindOptions,
    ) -> anyhow::Result<String> {
        let target = Target::Controller(address);
        let lock = self.lock(&target)?;
        let controller = self.controller(address)?;
        let Some(choice) = self.plan_bind(&controller, claim, options)? else {
            if claim == Claim::Forced {
                self.remember_as_vetted(address);
            }
            return Ok(controller.driver.unwrap_or_default());
        };
        if claim.depends_on_content() || controller.is_bound_to_kernel() {
            self.inspect_locked(&lock, address, claim)?;
        }

        let permit = self.admit(&lock, &target, claim, Access::Exclusive)?;
        self.remember_as_vetted(address);
        let mode = Path::new(NO_IOMMU_MODE);
        let turn_mode_on = choice.without_iommu && self.host.read(mode)?.as_deref() != Some("Y");
        if turn_mode_on {
            set(&self.host, mode, "Y").context("cannot turn vfio's no-IOMMU mode on")?;
        }
        let driver = choice.driver.name().to_owned();
        let wanted = Binding { driver: Some(driver.clone()), pinned: Some(driver.clone()) };
        let outcome = self.rebind(permit, address, &wanted);
        if outcome.is_err() && turn_mode_on {
            return noting(outcome, set(&self.host, mode, "N")).map(|()| driver);
        }
        outcome.map(|()| driver)
    }

    /// Gives a drive back to the kernel, and waits for its namespaces. Its content does not matter.
    pub fn bind_to_kernel(&self, address: PciAddress) -> anyhow::Result<()> {
        self.bind_to_kernel_locked(&self.lock(&Target::Controller(address))?, address)
    }

    /// Passes the guard and describes the drive as the kernel's driver sees it.
    ///
    /// An idle drive that has another driver, or none, is lent to the kernel for the look.
    pub fn inspect(&self, address: PciAddress, claim: Claim) -> anyhow::Result<Controller> {
        self.inspect_locked(&self.lock(&Target::Controller(address))?, address, claim)
    }

    /// Before a bind, learns which drive has no driver at `address`. It may not be a slot's.
    pub fn reveal_serial(&self, address: PciAddress) -> anyhow::Result<()> {
        let controller = self.controller(address)?;
        if controller.driver.is_none() && self.identity(&controller).serial.is_none() {
            self.inspect(address, Claim::Forced)?;
        }
        Ok(())
    }

    /// The driver to move the drive to, unless it is bound as asked.
    fn plan_bind(
        &self,
        controller: &Controller,
        claim: Claim,
        options: &BindOptions,
    ) -> anyhow::Result<Option<Choice>> {
        if options.are_met_by(controller) {
            return Ok(None);
        }
        self.check(&Target::Controller(controller.pci), claim)?;
        choose(&self.host, controller, options).map(Some)
    }

    fn bind_to_kernel_locked(&self, lock: &Lock, address: PciAddress) -> anyhow::Result<()> {
        let found = self.binding(address)?;
        if found == Binding::kernel() {
            return Ok(());
        }
        if found.driver == Binding::kernel().driver {
            return self.pin(address, None);
        }
        ensure!(
            pci::has_driver(&self.host, KERNEL_DRIVER)?,
            "{address} cannot be bound: load the module {KERNEL_DRIVER}"
        );
        let permit =
            self.admit(lock, &Target::Controller(address), Claim::Ours, Access::Exclusive)?;
        self.rebind(permit, address, &Binding::kernel())?;
        self.await_namespaces(address)
    }

    /// Does `work` while the kernel has the drive, and then leaves the binding as it was.
    pub(super) fn with_kernel<T>(
        &self,
        lock: &Lock,
        address: PciAddress,
        work: impl FnOnce() -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let found = self.binding(address)?;
        if found.driver == Binding::kernel().driver {
            return work();
        }
        let outcome = self.bind_to_kernel_locked(lock, address).and_then(|()| work());
        noting(outcome, self.restore(lock, address, &found))
    }

    /// Does `work` while the kernel has the drive. Only a failure puts the binding back.
    pub(super) fn with_kernel_for_good(
        &self,
        lock: &Lock,
        address: PciAddress,
        work: impl FnOnce() -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let found = self.binding(address)?;
        let outcome = self.bind_to_kernel_locked(lock, address).and_then(|()| work());
        outcome.or_else(|error| noting(Err(error), self.restore(lock, address, &found)))
    }

    fn restore(&self, lock: &Lock, address: PciAddress, found: &Binding) -> anyhow::Result<()> {
        if self.binding(address)?.driver == found.driver {
            return Ok(());
        }
        // The host may have taken the drive meanwhile, say by assembling a RAID set.
        let permit =
            self.admit(lock, &Target::Controller(address), Claim::Ours, Access::Exclusive)?;
        self.rebind(permit, address, found)
    }

    fn inspect_locked(
        &self,
        lock: &Lock,
        address: PciAddress,
        claim: Claim,
    ) -> anyhow::Result<Controller> {
        let look = || {
            self.check(&Target::Controller(address), claim)?;
            let controller = self.controller(address)?;
            self.remember(&controller, claim.depends_on_content());
            Ok(controller)
        };
        if self.host.is_live() { self.with_kernel(lock, address, look) } else { look() }
    }

    /// Changes the binding, and undoes the change if it does not read back.
    fn rebind(&self, permit: Permit, address: PciAddress, wanted: &Binding) -> anyhow::Result<()> {
        let found = self.binding(address)?;
        let name = wanted.driver.as_deref().unwrap_or("no driver");
        let Err(error) = self.apply(Some(permit), address, wanted) else {
            tracing::info!(%address, from = found.driver, to = name, "rebound a drive");
            return Ok(());
        };
        let error = error.context(format!("cannot bind {address} to {name}"));
        noting(Err(error), self.apply(None, address, &found))
    }

    fn apply(
        &self,
        permit: Option<Permit>,
        address: PciAddress,
        wanted: &Binding,
    ) -> anyhow::Result<()> {
        let found = self.binding(address)?.driver;
        self.pin(address, wanted.pinned.as_deref())?;
        if found == wanted.driver {
            return Ok(());
        }
        if let Some(driver) = &found {
            set(&self.host, &pci::driver_folder(driver).join("unbind"), address)?;
        }
        // An open node would keep its name taken, and the namespace would return under another.
        drop(permit);
        if let Some(driver) = &wanted.driver {
            // A driver that got the drive through `new_id` may not match it any more.
            let needs_pin = driver != KERNEL_DRIVER && wanted.pinned.as_ref() != Some(driver);
            if needs_pin {
                self.pin(address, Some(driver))?;
            }
            set(&self.host, &pci::driver_folder(driver).join("bind"), address)?;
            if needs_pin {
                self.pin(address, wanted.pinned.as_deref())?;
            }
        }
        let bound = self.binding(address)?.driver;
        let name = bound.as_deref().unwrap_or("no driver");
        ensure!(bound == wanted.driver, "afterwards it was bound to {name}");
        Ok(())
    }

    fn pin(&self, address: PciAddress, driver: Option<&str>) -> anyhow::Result<()> {
        set(&self.host, &address.folder().join("driver_override"), driver.unwrap_or_default())
    }

    fn binding(&self, address: PciAddress) -> anyhow::Result<Binding> {
        let pinned = self.host.value::<String>(address.folder().join("driver_override"))?;
        let driver = self.host.link_name(address.folder().join("driver"))?;
        Ok(Binding { driver, pinned: pinned.filter(|pinned| pinned != "(null)") })
    }

    /// Waits until every namespace that the drive itself lists has a node that opens.
    fn await_namespaces(&self, address: PciAddress) -> anyhow::Result<()> {
        if !self.host.is_live() {
            return Ok(());
        }
        let mut before = None;
        let has_settled = || {
            let controller = self.controller(address)?;
            ensure!(controller.state.as_deref() == Some("live"), "the controller is not live");
            let active = Admin::open(&self.host, &controller)?.active_namespaces()?;
            let disks = self.find(&Target::Controller(address))?.disks;
            ensure!(disks.len() >= active, "the kernel shows {} of {active}", disks.len());
            for volume in disks.iter().flat_map(Disk::volumes).filter(|volume| volume.size > 0) {
                block::open(&self.host, volume, Access::Read)?;
            }
            // Partitions follow their disk.
            ensure!(before.replace(disks.clone()) == Some(disks), "they keep changing");
            Ok(())
        };
        patiently(SCAN_PATIENCE, has_settled)
            .with_context(|| format!("the namespaces of {address} did not appear"))
    }
}

/// `outcome`, unless putting things back failed, which must not go unsaid.
fn noting<T>(outcome: anyhow::Result<T>, undoing: anyhow::Result<()>) -> anyhow::Result<T> {
    let Err(undoing) = undoing else { return outcome };
    Err(match outcome {
        Ok(_) => anyhow::anyhow!("the drive could not be put back as it was: {undoing:#}"),
        Err(error) => {
            anyhow::anyhow!("{error:#}; and it could not be put back as it was: {undoing:#}")
        }
    })
}
