//! Real kernels, with the real modprobe.

use serde_json::Value;
use spdk_agent_tests::qemu::{Guest, Kernel, Machine};

const LIST_MODULES: &str = "cut -d ' ' -f 1 /proc/modules";

fn probe(guest: &mut Guest, flags: &str) -> Value {
    guest.run(&format!("spdk-agent probe --json {flags}")).json()["capabilities"].take()
}

/// The capabilities that are not true, each with its verdict.
fn lacking(capabilities: &Value) -> Vec<String> {
    let all = capabilities.as_object().expect("capabilities by name").iter();
    all.filter(|(_, verdict)| verdict["capable"] != true)
        .map(|(name, verdict)| format!("{name}={}", verdict["capable"]))
        .collect()
}

#[test]
fn linux_6_12_has_vdo_once_it_is_loaded() {
    let Some(mut guest) = Machine::new(Kernel::Linux6_12).boot() else { return };
    let modules = guest.output(LIST_MODULES);
    let before = probe(&mut guest, "");
    assert_eq!(before["vdo"]["capable"], false);
    assert_eq!(before["vdo"]["modules"][0]["state"], "loadable");
    assert_eq!(guest.output(LIST_MODULES), modules);

    let after = probe(&mut guest, "--load --require vdo,nvme-tcp");
    assert_eq!(after["vdo"]["reason"], "dm_vdo is loaded");
    assert_eq!(lacking(&after), [""; 0], "{after:#}");
    assert!(guest.output("dmsetup targets").contains("vdo"));

    guest.output("umount /boot");
    let unconfigured = &probe(&mut guest, "")["nvme-auth"];
    assert_eq!(unconfigured["reason"], "/dev/nvme-fabrics lists dhchap_secret");

    guest.output(
        "rmmod dm_vdo
         spdk-agent run --load-modules --vdo-marker-file /run/marker 2>/dev/console &",
    );
    assert_eq!(guest.eventually("cat /run/marker"), "true");
    let metrics = guest.eventually("curl -sf 127.0.0.1:9422/metrics | grep 'capability=\"vdo\"'");
    assert!(metrics.contains("capable=\"true\"} 1"), "{metrics}");
}

/// The agent sees the host under /host, as in a container, and has no modules of its own.
#[test]
fn linux_6_1_has_no_vdo_and_a_container_loads_as_its_host_would() {
    let Some(mut guest) = Machine::new(Kernel::Linux6_1).iommu(false).boot() else { return };
    guest.output(
        "mkdir -p /host/{proc,sys,dev,boot,lib/modules,etc/modprobe.d}
         for folder in proc sys dev boot lib/modules; do mount --bind /$folder /host/$folder; done
         umount /lib/modules
         echo 'blacklist uio_pci_generic' >/host/etc/modprobe.d/site.conf
         echo 'options nvme_core multipath=N' >>/host/etc/modprobe.d/site.conf
         head -c 4096 /dev/zero >/tmp/broken
         mount --bind /tmp/broken /host/lib/modules/*/kernel/drivers/block/nbd.ko",
    );
    assert_eq!(probe(&mut guest, "")["vdo"].get("capable"), Some(&Value::Null));

    let loaded = probe(&mut guest, "--load --host-root /host");
    // Debian builds this series without NVMe authentication.
    let expected = ["iommu", "nbd", "nvme-auth", "nvme-multipath", "uio-pci-generic", "vdo"];
    assert_eq!(lacking(&loaded), expected.map(|name| format!("{name}=false")), "{loaded:#}");
    assert_eq!(loaded["vdo"]["reason"], "dm_vdo is absent; kvdo is absent");
    for (name, cause) in [("nbd", "Exec format error"), ("uio-pci-generic", "blacklisted")] {
        assert_eq!(loaded[name]["modules"][0]["state"], "failed-to-load");
        assert!(loaded[name]["reason"].as_str().unwrap().contains(cause), "{loaded:#}");
    }
    assert_eq!(guest.run("spdk-agent probe --host-root /host --require vdo").code, Some(1));

    guest.output("umount /host/boot");
    let unconfigured = &probe(&mut guest, "--host-root /host")["nvme-auth"];
    assert_eq!(unconfigured["capable"], loaded["nvme-auth"]["capable"], "{unconfigured}");
}
