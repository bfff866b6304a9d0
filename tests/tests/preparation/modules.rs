//! Ubuntu's extra modules.

use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::eventually;

use crate::rig::Rig;

const UBUNTU: (&str, &str) = ("UBUNTU_HOST", "true");
const INDEX: &str = "/lib/modules/6.8.0-1-aws/modules.dep";
const PACKAGE: &str = "linux-modules-extra-6.8.0-1-aws";
const BOTH: &str = "kernel/nvme-tcp.ko.zst:\nkernel/uio_pci_generic.ko.zst:";

fn lacking_modules(rig: Rig) -> Rig {
    (rig.host.write("/etc/os-release", "ID=ubuntu\nID_LIKE=debian").write("/usr/bin/apt-get", ""))
        .write("/proc/sys/kernel/osrelease", "6.8.0-1-aws")
        .write("/proc/modules", "")
        .write(INDEX, "kernel/nbd.ko.zst:")
        .write(INDEX.replace(".dep", ".builtin"), "")
        .write(
            "/var/lib/dpkg/status",
            format!("Package: {PACKAGE}\nStatus: install ok half-installed"),
        );
    rig
}

pub fn apt_installs_what_the_kernel_lacks(cluster: &Cluster) {
    let rig = lacking_modules(Rig::with_pages(cluster, "ubuntu"));
    rig.assert_doctor(&[UBUNTU], "warning", &format!("installs {PACKAGE}"));
    let _agent = rig.launch(&[UBUNTU]).spawn();
    rig.machine().programs = Box::new(|_, _| Err("E: Unable to locate package".into()));
    rig.start().assert_failed(200, "apt-get failed on the host");
    rig.machine().programs = Box::new(|_, _| Ok(()));
    rig.start().assert_failed(200, "is not installed");

    let mut has_lists = false;
    rig.machine().ran.clear();
    rig.machine().programs = Box::new(move |host, line| {
        match line.ends_with("apt-get update") {
            true => has_lists = true,
            false if has_lists => drop(host.write(INDEX, BOTH)),
            false => return Err("E: Unable to locate package".into()),
        }
        Ok(())
    });
    rig.start().results();
    rig.drop_pod();
    rig.start().results();
    let ran = rig.machine().ran.clone();
    assert!(ran.len() == 3 && ran[0] == ran[2], "{ran:?}");
    assert!(ran[0].starts_with("DEBIAN_FRONTEND=noninteractive") && ran[0].ends_with(PACKAGE));
    rig.assert_doctor(&[UBUNTU], "ok", "extra modules");
}

pub fn with_nvme_tcp_a_failed_installation_is_a_warning(cluster: &Cluster) {
    let rig = lacking_modules(Rig::with_pages(cluster, "aws"));
    rig.host.write(INDEX, "kernel/nvme-tcp.ko.zst:");
    rig.machine().programs = Box::new(|_, _| Err("E: Unable to locate package".into()));
    let agent = rig.launch(&[UBUNTU]).spawn();
    rig.assert_starts();
    rig.assert_starts();
    assert_eq!(rig.machine().ran.len(), 3, "one attempt: install, update, install");
    eventually("it warns", || agent.process.log().contains("changing that has failed: apt-get"));
}

pub fn only_an_ubuntu_that_lacks_them_is_touched(cluster: &Cluster) {
    let rig = lacking_modules(Rig::new(cluster, "no-ubuntu"));
    let _agent = rig.launch(&[UBUNTU]).spawn();
    // Nobody may restart the kubelet for the hugepages, so the package would be of no use.
    rig.start().assert_failed(200, "restart the kubelet");
    rig.machine().report();

    rig.host.write("/etc/os-release", "ID=\"rocky\"");
    rig.start().results();
    rig.assert_doctor(&[UBUNTU], "warning", "uio_pci_generic is absent, and the host runs rocky");
    rig.host.write("/etc/os-release", "ID=ubuntu");
    rig.host
        .write("/var/lib/dpkg/status", format!("Package: {PACKAGE}\nStatus: install ok installed"));
    rig.drop_pod();
    rig.start().results();
    assert!(rig.machine().ran.is_empty());
}
