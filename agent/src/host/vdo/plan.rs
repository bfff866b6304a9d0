//! The steps that bring a device from what is on it to a volume's stack: a pure function.

use super::VolumeId;
use super::names::{CREATING_TAG, DESCRIBING_TAGS, OWNER_TAG, POOL};

/// VDO's metadata and one slab take 4.72 GiB.
pub const FLOOR: u64 = 5 << 30;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Features {
    pub compression: bool,
    pub deduplication: bool,
}

impl Features {
    fn named(self) -> [(&'static str, bool); 2] {
        [("compression", self.compression), ("deduplication", self.deduplication)]
    }
}

/// What is on a device.
#[derive(Debug, Clone)]
pub enum Found {
    Blank,
    /// An LVM label, and no group.
    Labelled,
    Group(Group),
}

#[derive(Debug, Clone, Default)]
pub struct Group {
    pub name: String,
    pub tags: Vec<String>,
    pub physical_volumes: u64,
    pub volumes: Vec<LogicalVolume>,
}

#[derive(Debug, Clone, Default)]
pub struct LogicalVolume {
    pub name: String,
    /// Such as `vdo` or `vdo-pool`.
    pub kind: String,
    pub tags: Vec<String>,
    pub features: Features,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    Label,
    CreateGroup,
    /// Gives a clone's group our name, and uuids of its own.
    Import,
    /// Renames the logical volume of this name to ours.
    Rename(String),
    Tag {
        add: Vec<String>,
        remove: Vec<String>,
    },
    TagVolume,
    RemoveHalfMadePool,
    CreateVolume,
    /// One feature, by its name: LVM refuses to set one to what it is.
    Switch(&'static str, bool),
    Activate,
}

/// The steps, or why the device is not ours to change.
pub fn plan(id: VolumeId, wanted: Features, found: &Found) -> Result<Vec<Step>, String> {
    let tag = |add: &[&str], remove: &[&str]| {
        let owned = |tags: &[&str]| tags.iter().map(|tag| tag.to_string()).collect();
        Step::Tag { add: owned(add), remove: owned(remove) }
    };
    // `lvcreate` puts its tag on the pool only.
    let create =
        [tag(&[CREATING_TAG], &[]), Step::CreateVolume, tag(&[], &[CREATING_TAG]), Step::TagVolume];
    let group = match found {
        Found::Blank => return Ok([&[Step::Label, Step::CreateGroup], &create[..]].concat()),
        Found::Labelled => return Ok([&[Step::CreateGroup], &create[..]].concat()),
        Found::Group(group) => group,
    };
    let foreign = |cause: &str| Err(format!("it has the volume group {:?}, {cause}", group.name));
    let has = |tag: &str| group.tags.iter().any(|it| it == tag);
    if group.physical_volumes != 1 {
        return foreign("which has other devices too");
    }
    let (pools, volumes): (Vec<_>, Vec<_>) = group.volumes.iter().partition(|it| it.name == POOL);
    let stack = match (&pools[..], &volumes[..]) {
        ([pool], [volume]) if pool.kind == "vdo-pool" && volume.kind == "vdo" => {
            Some((pool, volume))
        }
        _ => None,
    };
    let is_named_right = group.name == id.group();
    let has_our_names = is_named_right && stack.is_some_and(|it| it.1.name == id.logical_volume());
    if !has(OWNER_TAG) && !has_our_names {
        return foreign(&format!("which lacks the tag {OWNER_TAG}"));
    }
    if VolumeId::of_group(&group.name).is_none() {
        return foreign("which is not named after a volume");
    }

    let mut steps = Vec::from_iter((!is_named_right).then_some(Step::Import));
    let Some((pool, volume)) = stack else {
        match (&pools[..], &volumes[..]) {
            ([], []) => {}
            ([_], []) if has(CREATING_TAG) => steps.push(Step::RemoveHalfMadePool),
            _ => return foreign("whose logical volumes are not those of a VDO stack"),
        }
        return Ok([&steps, &create[..]].concat());
    };
    if volume.name != id.logical_volume() {
        steps.push(Step::Rename(volume.name.clone()));
    }
    // A clone still tells of its source.
    let own = id.describing_tag();
    let is_of_source = group.tags.iter().any(|it| it.starts_with(DESCRIBING_TAGS[0]) && *it != own);
    let describes = |tag: &&str| DESCRIBING_TAGS.iter().any(|it| tag.starts_with(it));
    let is_stale = |tag: &&str| *tag == CREATING_TAG || is_of_source && describes(tag);
    let remove = Vec::from_iter(group.tags.iter().map(String::as_str).filter(is_stale));
    let add = [(!has(OWNER_TAG)).then_some(OWNER_TAG), is_of_source.then_some(&*own)];
    let add = Vec::from_iter(add.into_iter().flatten());
    steps.extend((add.len() + remove.len() > 0).then(|| tag(&add, &remove)));
    steps.extend((!volume.tags.iter().any(|it| it == OWNER_TAG)).then_some(Step::TagVolume));
    steps.push(Step::Activate);
    let changed = wanted.named().into_iter().filter(|it| !pool.features.named().contains(it));
    steps.extend(changed.map(|(name, is_on)| Step::Switch(name, is_on)));
    Ok(steps)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OURS: &str = "11111111-1111-4111-8111-111111111111";
    const SOURCE: &str = "22222222-2222-4222-8222-222222222222";

    /// `volumes` are names, each with its kind after a colon.
    fn steps(
        name: &str,
        tags: &str,
        volumes: &str,
        physical_volumes: u64,
    ) -> Result<String, String> {
        let spell = |text: &str| {
            text.replace("OURS", OURS).replace("SOURCE", SOURCE).replace('@', OWNER_TAG)
        };
        let volume = |text: &str| {
            let (name, kind) = text.split_once(':').unwrap();
            let tags = vec![OWNER_TAG.into()];
            LogicalVolume { name: spell(name), kind: kind.into(), tags, ..Default::default() }
        };
        let (tags, volumes) =
            (tags.split_whitespace().map(spell), volumes.split_whitespace().map(volume));
        let group = Group {
            name: spell(name),
            tags: tags.collect(),
            physical_volumes,
            volumes: volumes.collect(),
        };
        let steps = plan(OURS.parse().unwrap(), Features::default(), &Found::Group(group))?;
        let word = |step: &Step| format!("{step:?}").split(['(', ' ']).next().unwrap().to_owned();
        Ok(Vec::from_iter(steps.iter().map(word)).join(" "))
    }

    #[test]
    fn a_volume_is_created_only_where_there_can_be_no_data() {
        for (name, tags, volumes, expected) in [
            ("vol-OURS", "@", "", "Tag CreateVolume Tag TagVolume"),
            (
                "vol-OURS",
                "@ @/creating",
                "vdopool:linear",
                "RemoveHalfMadePool Tag CreateVolume Tag TagVolume",
            ),
            ("vol-OURS", "@", "vdopool:vdo-pool lv-OURS:vdo", "Activate"),
            ("vol-OURS", "@ @/creating", "vdopool:vdo-pool lv-OURS:vdo", "Tag Activate"),
            ("vol-OURS", "", "vdopool:vdo-pool lv-OURS:vdo", "Tag Activate"),
            ("vol-OURS", "@ @/creating", "vdopool:vdo-pool lv-SOURCE:vdo", "Rename Tag Activate"),
            (
                "vol-SOURCE",
                "@ @/lvol=SOURCE",
                "vdopool:vdo-pool lv-SOURCE:vdo",
                "Import Rename Tag Activate",
            ),
        ] {
            assert_eq!(steps(name, tags, volumes, 1).as_deref(), Ok(expected), "{tags} {volumes}");
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for (name, tags, volumes, count, cause) in [
            ("vol-OURS", "@", "vdopool:vdo-pool", 1, "not those of a VDO stack"),
            ("vol-OURS", "@ @/creating", "lv-OURS:linear", 1, "not those of a VDO stack"),
            ("vol-OURS", "@", "vdopool:vdo-pool lv-OURS:vdo more:linear", 1, "not those of"),
            ("vol-OURS", "@", "", 2, "other devices"),
            ("vol-OURS", "", "", 1, "lacks the tag"),
            ("vol-OURS", "@/creating", "vdopool:linear", 1, "lacks the tag"),
            ("vol-SOURCE", "", "vdopool:vdo-pool lv-SOURCE:vdo", 1, "lacks the tag"),
            ("data", "@", "", 1, "not named after a volume"),
        ] {
            assert!(
                steps(name, tags, volumes, count).is_err_and(|it| it.contains(cause)),
                "{tags} {volumes}"
            );
        }
    }
}
