//! The kernel's arguments for isolated cores.

use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::eventually;
use spdk_agent_tests::fake_host::FakeHost;

use crate::rig::{ISOLATION, Rig};

const MENU: &str = "/boot/grub/grub.cfg";
const DROP_IN: &str = "/etc/default/grub.d/99-spdk-agent-isolation.cfg";
const ENTRY: &str = "/boot/loader/entries/1234-6.1.0.conf";
const PROFILE: &str = "/etc/tuned/profiles/isolated-cpu/tuned.conf";
const WANTED: &str = "nohz_full=2-4,6 rcu_nocbs=2-4,6 isolcpus=2-4,6";

fn with_grub<'a>(cluster: &'a Cluster, name: &str) -> Rig<'a> {
    let rig = Rig::with_pages(cluster, name);
    rig.configure(&[2, 3, 4, 6]);
    rig.host.write("/usr/sbin/update-grub", "");
    update_grub(&rig.host);
    rig
}

fn update_grub(host: &FakeHost) {
    let script = std::fs::read_to_string(host.path(DROP_IN)).unwrap_or_default();
    let added = script.split_once("DEFAULT=\"$GRUB_CMDLINE_LINUX_DEFAULT").unwrap_or_default().1;
    let added = added.trim_end().trim_end_matches('"');
    host.write(MENU, format!("menuentry 'Debian' {{\n\tlinux\t/vmlinuz ro quiet{added}\n}}"));
}

pub fn update_grub_sets_the_next_boot_once(cluster: &Cluster) {
    let rig = with_grub(cluster, "grub");
    rig.machine().programs = Box::new(|host, _| {
        update_grub(host);
        Ok(())
    });
    rig.assert_doctor(&[ISOLATION], "warning", "CPUs 2-4,6 are not isolated");
    let _agent = rig.launch(&[ISOLATION]).spawn();
    rig.start().results();
    assert!(rig.text(MENU).contains(&format!("quiet {WANTED}\n")));
    rig.assert_doctor(&[ISOLATION], "warning", "a reboot is pending");
    rig.drop_pod();
    rig.start().results();

    rig.host.write("/proc/cmdline", format!("ro {WANTED}"));
    rig.assert_doctor(&[ISOLATION], "ok", "CPUs 2-4,6 are isolated");
    rig.drop_pod();
    rig.start().results();
    assert_eq!(rig.machine().ran, ["/usr/sbin/update-grub"]);

    rig.configure(&[5]);
    rig.drop_pod();
    rig.start().results();
    assert!(rig.text(MENU).contains("quiet nohz_full=5 rcu_nocbs=5 isolcpus=5\n"));
    assert_eq!((rig.machine().ran.len(), rig.text(DROP_IN).lines().count()), (2, 2));
}

pub fn grubby_and_tuned_replace_an_old_list(cluster: &Cluster) {
    let rig = Rig::with_pages(cluster, "grubby");
    rig.configure(&[2, 3, 4, 6]);
    rig.host.write(ENTRY, "title Rocky\noptions ro $tuned_params");
    rig.host.write("/boot/grub2/grubenv", "tuned_params=").write("/usr/sbin/tuned-adm", "");
    rig.host.write("/etc/tuned/active_profile", "virtual-guest");
    rig.machine().programs = Box::new(|host, line| {
        if let Some((_, arguments)) = line.split_once("--args=") {
            host.write(ENTRY, format!("options ro {arguments} $tuned_params"));
        } else {
            let profile = host.read(PROFILE);
            let (_, arguments) = profile.split_once("cmdline_add=").unwrap();
            host.write("/boot/grub2/grubenv", format!("tuned_params={arguments}"));
            host.write("/etc/tuned/active_profile", "isolated-cpu");
        }
        Ok(())
    });
    let _agent = rig.launch(&[ISOLATION]).spawn();
    rig.start().results();

    rig.host.write("/usr/sbin/grubby", "");
    rig.configure(&[5]);
    rig.drop_pod();
    rig.start().results();
    let tuned = "/usr/sbin/tuned-adm profile isolated-cpu";
    let grubby = "/usr/sbin/grubby --update-kernel=ALL --args=nohz_full=5 rcu_nocbs=5 isolcpus=5";
    assert_eq!(rig.machine().ran, [tuned, tuned, grubby]);
    assert!(rig.text(PROFILE).contains("include=virtual-guest\n"));
}

pub fn a_wider_isolation_is_kept(cluster: &Cluster) {
    let rig = with_grub(cluster, "wider");
    let _agent = rig.launch(&[ISOLATION]).spawn();
    rig.host.write("/proc/cmdline", "isolcpus=1-7 nohz_full=1-7 rcu_nocbs=1-7");
    rig.assert_starts();
    rig.assert_doctor(&[ISOLATION], "warning", "isolated only until the next boot");

    rig.host.write("/proc/cmdline", "isolcpus=1-7").write(ENTRY, "options isolcpus=1-7");
    rig.host.write("/usr/sbin/grubby", "");
    rig.assert_starts();
    let grubby = "/usr/sbin/grubby --update-kernel=ALL --args=nohz_full=2-4,6 rcu_nocbs=2-4,6";
    assert_eq!(rig.machine().ran, [grubby]);
}

pub fn the_drop_in_does_what_a_cloud_image_keeps_from_tuned(cluster: &Cluster) {
    let rig = with_grub(cluster, "cloud");
    rig.host.write("/usr/sbin/tuned-adm", "").write("/etc/tuned/active_profile", "isolated-cpu");
    rig.machine().programs = Box::new(|host, _| {
        update_grub(host);
        Ok(())
    });
    let _agent = rig.launch(&[ISOLATION]).spawn();
    rig.assert_starts();
    assert!(rig.text(MENU).contains(WANTED) && rig.text(PROFILE).contains(WANTED));
}

pub fn a_failure_is_undone_and_refuses_no_start(cluster: &Cluster) {
    let rig = with_grub(cluster, "bad-boot");
    let assert_undone = |cause: &str, programs: &[&str]| {
        let agent = rig.launch(&[ISOLATION]).spawn();
        rig.assert_starts();
        rig.assert_starts();
        eventually(cause, || agent.process.log().contains(cause));
        assert!([DROP_IN, PROFILE].iter().all(|path| !rig.host.path(path).exists()));
        let ran = std::mem::take(&mut rig.machine().ran);
        assert_eq!(Vec::from_iter(ran.iter().map(|it| &it["/usr/sbin/".len()..])), programs);
    };
    rig.machine().programs = Box::new(|_, _| Err("No space left on device".into()));
    assert_undone("No space left on device", &["update-grub", "update-grub"]);

    rig.host.remove("/usr/sbin/update-grub").write("/usr/sbin/tuned-adm", "");
    rig.machine().programs =
        Box::new(|host, _| if host.path(PROFILE).exists() { Ok(()) } else { Err("gone".into()) });
    let (cause, ours) =
        ("next boot would have `/vmlinuz ro quiet`", "tuned-adm profile isolated-cpu");
    assert_undone(cause, &[ours, "tuned-adm off"]);
    rig.host.write("/etc/tuned/active_profile", "virtual-guest own");
    assert_undone(cause, &[ours, "tuned-adm profile virtual-guest own"]);
}

pub fn other_hosts_are_told_what_to_set(cluster: &Cluster) {
    let rig = with_grub(cluster, "by-hand");
    let agent = rig.launch(&[ISOLATION]).spawn();
    let assert_told = |advice: &str| {
        rig.assert_starts();
        eventually(advice, || agent.process.log().contains(advice));
        rig.assert_doctor(&[ISOLATION], "warning", advice);
    };
    rig.host.write("/etc/default/grub", "GRUB_CMDLINE_LINUX=\"isolcpus=7\"");
    assert_told("/etc/default/grub isolates others");
    rig.host.remove("/usr/sbin/update-grub");
    assert_told("none of grubby, update-grub and tuned-adm");
    rig.host.remove(MENU);
    assert_told("does not know the boot loader");
    rig.host.write("/etc/os-release", "ID=talos");
    assert_told(&format!("put `{WANTED}` in extraKernelArgs"));
    rig.configure(&[2, 9]);
    assert_told("CPU 9 is not online");
    rig.configure(&[]);
    assert_told("no config with isolated_cores");
    assert!(rig.machine().ran.is_empty() && !rig.host.path(DROP_IN).exists());
}
