//! Makes, reattaches or takes over the stack on a device.

use anyhow::{Context, bail, ensure};
use indicatif::HumanBytes;
use probes::block;

use super::device::Identity;
use super::lvm::{self, Lvm, TIMEOUT};
use super::names::{OWNER_TAG, POOL};
use super::plan::{FLOOR, Features, Found, Group, LogicalVolume, Step, plan};
use super::stack::Stack;
use super::{Backing, Volume, VolumeId};
use crate::host::capabilities;
use crate::host::drives::{Claim, Drives, Target};

impl Volume<'_> {
    /// Returns the path of the volume, which has the `features` from now on.
    pub fn up(&self, named: &str, features: Features) -> anyhow::Result<String> {
        self.require_kernel()?;
        lvm::check_tools(self.host(), false)?;
        self.check_named(named)?;
        let stack = self.usable_stack()?;
        let device = match &stack {
            Some(stack) => self.path_in_use(stack, named)?,
            None => named.to_owned(),
        };
        let (drives, target) = (Drives::new(self.settings), Target::Block(device.clone()));
        // Or another volume's `up` could take what this one has half made for a clone.
        let _held = drives.lock(&target)?;
        if stack.is_none() {
            drives.check(&target, Claim::Ours)?;
        }
        let lvm = self.lvm(&device, TIMEOUT);
        let refused = || format!("{} is left as it is", lvm.device);
        let found = self.observe(&drives, &target, &lvm).with_context(refused)?;
        let steps =
            plan(self.id, features, &found).map_err(anyhow::Error::msg).with_context(refused)?;
        self.check(&steps, &device).with_context(refused)?;
        self.resume(stack.as_ref(), &lvm)?;
        for step in &steps {
            self.take(step, features, &lvm)?;
        }
        let is_up = self.stack()?.is_some_and(|it| it.top().is_some() && it.device == Some(device));
        ensure!(
            is_up,
            "LVM has not activated {}: look at lvm.conf's activation lists",
            self.id.group()
        );
        Ok(self.id.path())
    }

    fn require_kernel(&self) -> anyhow::Result<()> {
        let verdict = || capabilities::probe(self.host(), false).capabilities.remove("vdo");
        for module in ["dm-vdo", "kvdo"] {
            if verdict().is_some_and(|it| it.capable == Some(true)) {
                return Ok(());
            }
            // The verdict has the cause.
            let _ = capabilities::load_module(self.host(), module);
        }
        let verdict = verdict().context("there is no probe for VDO")?;
        ensure!(
            verdict.capable == Some(true),
            "the kernel has no VDO, which Linux has from 6.9: {}",
            verdict.reason
        );
        Ok(())
    }

    /// Before anything reads the device, which would wait for as long as it reconnects.
    fn check_named(&self, named: &str) -> anyhow::Result<()> {
        let backing = Backing::of(self.host(), named)?;
        ensure!(
            backing != Backing::Reconnecting,
            "/dev/{named} is reconnecting: wait until it is back"
        );
        if let Some(other) = Identity::of(self.host(), named)?.volume.filter(|it| *it != self.id) {
            bail!("/dev/{named} is the volume {other}, not {}", self.id);
        }
        Ok(())
    }

    /// What is up of the volume already. The leftovers of a lost device go first.
    fn usable_stack(&self) -> anyhow::Result<Option<Stack>> {
        let Some(stack) = self.stack()? else { return Ok(None) };
        match stack.backing {
            Backing::Present => Ok(Some(stack)),
            Backing::Reconnecting => bail!("{} is up, and its device is reconnecting", self.id),
            Backing::Gone | Backing::Unknown => {
                self.remove_nodes(&stack).context("the volume's earlier stack is in the way")?;
                Ok(None)
            }
        }
    }

    /// The device that the `stack` lies on, if the `named` one is that or another path to it.
    fn path_in_use(&self, stack: &Stack, named: &str) -> anyhow::Result<String> {
        let device = stack.device.clone().unwrap_or_default();
        if device != named {
            let group = self.lvm(named, TIMEOUT).physical_volume("vg_uuid").ok();
            let uuid =
                group.map(|it| it.text("vg_uuid").replace('-', "")).filter(|it| !it.is_empty());
            let is_same =
                uuid.is_some_and(|it| stack.nodes[0].uuid.starts_with(&format!("LVM-{it}")));
            // A clone has its source's group until it is renamed.
            let [ours, theirs] = [&device, named].map(|it| Identity::of(self.host(), it));
            let is_clone =
                ours?.wwid.zip(theirs?.wwid).is_some_and(|(ours, theirs)| ours != theirs);
            ensure!(
                is_same && !is_clone,
                "{} is up on /dev/{device}, and /dev/{named} is not that volume",
                self.id
            );
            (self.progress)(&format!("it is up already, through /dev/{device}"));
        }
        Ok(device)
    }

    /// The device's own bytes come first: LVM answers "no label" for an unreadable device too.
    fn observe(&self, drives: &Drives, target: &Target, lvm: &Lvm<'_>) -> anyhow::Result<Found> {
        let (has_label, others) = drives.content(target)?.beside_lvm(target);
        let require_nothing_else = |found| {
            ensure!(others.is_empty(), "it holds {}", others.join(", "));
            Ok(found)
        };
        if !has_label {
            return require_nothing_else(Found::Blank);
        }
        let physical = lvm.physical_volume("vg_name,vg_tags,pv_count")?;
        let name = physical.text("vg_name");
        if name.is_empty() {
            return require_nothing_else(Found::Labelled);
        }
        let mut group =
            Group { name: name.into(), tags: physical.tags("vg_tags"), ..Group::default() };
        group.physical_volumes = physical.number("pv_count")?;
        if VolumeId::of_group(name).is_some() {
            let fields = "lv_name,segtype,lv_tags,vdo_compression,vdo_deduplication";
            let rows = lvm.report("lvs", fields, name)?;
            group.volumes.extend(rows.iter().map(|row| LogicalVolume {
                name: row.text("lv_name").into(),
                kind: row.text("segtype").into(),
                tags: row.tags("lv_tags"),
                features: Features {
                    compression: row.text("vdo_compression") == "1",
                    deduplication: row.text("vdo_deduplication") == "1",
                },
            }));
            // A row stands for a segment.
            group.volumes.dedup_by(|one, other| one.name == other.name);
        }
        Ok(Found::Group(group))
    }

    /// What would make a step fail, or be wrong, before the first is taken.
    fn check(&self, steps: &[Step], device: &str) -> anyhow::Result<()> {
        let disk = block::disk_of(self.host(), device)?.context("it has gone")?;
        let volume = disk.volumes().find(|it| it.name == device).context("it has gone")?;
        ensure!(!volume.read_only, "it is read-only");
        if steps.contains(&Step::CreateVolume) {
            let (size, floor) = (HumanBytes(volume.size), FLOOR >> 30);
            ensure!(volume.size >= FLOOR, "it has {size}, and VDO needs at least {floor} GiB");
            lvm::check_tools(self.host(), true)?;
        }
        Ok(())
    }

    /// LVM suspends the nodes while it changes them, and a kill leaves them so.
    pub(super) fn resume(&self, stack: Option<&Stack>, lvm: &Lvm<'_>) -> anyhow::Result<()> {
        if stack.is_some_and(|it| it.top().is_some() && it.nodes.iter().any(|it| it.is_suspended)) {
            (self.progress)("resuming the volume");
            lvm.run("vgchange", &["--refresh", &self.id.group()])?;
        }
        Ok(())
    }

    fn take(&self, step: &Step, features: Features, lvm: &Lvm<'_>) -> anyhow::Result<()> {
        let (id, device, say) = (self.id, &*lvm.device, self.progress);
        let (group, name, pool) = (&*id.group(), &*id.logical_volume(), &*id.qualified(POOL));
        let word = |is_on| if is_on { "y" } else { "n" };
        let run = |name, arguments: &[&str]| lvm.run(name, arguments).map(drop);
        match step {
            Step::Label => run("pvcreate", &[device]),
            Step::CreateGroup => {
                let tags = ["--addtag", OWNER_TAG, "--addtag", &id.describing_tag()];
                // Or udev would activate it on each host that connects it, or a clone of it.
                run("vgcreate", &[&tags[..], &["--setautoactivation", "n", group, device]].concat())
            }
            Step::Import => {
                say("it is a clone: giving it names of its own");
                run("vgimportclone", &["--basevgname", group, device])
            }
            Step::Rename(old) => run("lvrename", &[group, old, name]),
            Step::Tag { add, remove } => {
                let added = add.iter().flat_map(|tag| ["--addtag", tag]);
                let removed = remove.iter().flat_map(|tag| ["--deltag", tag]);
                run("vgchange", &Vec::from_iter(added.chain(removed).chain([group])))
            }
            Step::TagVolume => run("lvchange", &["--addtag", OWNER_TAG, &id.qualified(name)]),
            Step::RemoveHalfMadePool => run("lvremove", &["--yes", pool]),
            Step::CreateVolume => {
                say("creating the volume");
                let [compression, deduplication] =
                    [features.compression, features.deduplication].map(word);
                let switches = ["--compression", compression, "--deduplication", deduplication];
                let shape = ["--type", "vdo", "--name", name, "--extents", "100%FREE"];
                let rest =
                    ["--config", "activation{checks=0}", "--addtag", OWNER_TAG, "--yes", pool];
                run("lvcreate", &[&shape[..], &switches, &rest].concat())
            }
            Step::Switch(feature, is_on) => {
                say(&format!("turning {feature} {}", if *is_on { "on" } else { "off" }));
                run("lvchange", &[&format!("--{feature}"), word(*is_on), pool])
            }
            Step::Activate => {
                // It only tells LVM's other users, and fails while they know an earlier path.
                if let Err(error) = run("pvscan", &["--cache", device]) {
                    say(&format!("going on without LVM's cache: {error:#}"));
                }
                run("vgchange", &["--activate", "y", group])
            }
        }
    }
}
