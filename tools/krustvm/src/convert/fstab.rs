// SPDX-License-Identifier: GPL-2.0-only
//! Decides what becomes of each line of the source's `/etc/fstab`.
//!
//! The host can attach a disk with any label or UUID. So the converted system mounts nothing but
//! its encrypted disk, which takes the files of all the source's partitions.

use std::io::{Error, Result};

use super::partitions::Partition;

const ROOT_DEVICE: &str = "/dev/mapper/root";
const TAGS: [&str; 4] = ["UUID", "LABEL", "PARTUUID", "PARTLABEL"];
/// The host supplies these, although they name no disk.
const SHARED_FOLDERS: [&str; 2] = ["9p", "virtiofs"];
const BOOT_LOADERS_FOLDERS: [&str; 3] = ["/boot/efi", "/efi", "/boot/firmware"];
/// The disk cannot discard, and must be written before the file system grows over it.
const UNFIT_OPTIONS: [&str; 3] = ["discard", "x-systemd.growfs", "ro"];

pub struct Plan<'a> {
    /// The partitions besides the root whose files are copied, with each folder after its parent.
    pub merged: Vec<(&'a Partition, String)>,
    /// The new file.
    pub fstab: String,
    /// The folders that the host would have supplied.
    pub dropped: Vec<String>,
}

pub fn plan<'a>(fstab: &str, root: &Partition, partitions: &'a [Partition]) -> Result<Plan<'a>> {
    let mut plan = Plan {
        merged: Vec::new(),
        fstab: String::new(),
        dropped: Vec::new(),
    };
    let mut root_options = vec!["defaults"];
    for line in fstab.lines() {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let stays = match fields[..] {
            [first, ..] if first.starts_with('#') => true,
            [_, "/", _, options, ..] => {
                let fits = |option: &&str| *option != "defaults" && !UNFIT_OPTIONS.contains(option);
                root_options.extend(options.split(',').filter(fits));
                false
            }
            [device, folder, kind, ..] if is_disk(device) || SHARED_FOLDERS.contains(&kind) => {
                let partition = partitions.iter().find(|found| names(device, found));
                plan.place(partition, folder, kind)?;
                false
            }
            _ => true,
        };
        plan.fstab += if stays { "" } else { "# " };
        plan.fstab += &format!("{line}\n");
    }
    plan.fstab += &format!("{ROOT_DEVICE} / ext4 {} 0 0\n", root_options.join(","));
    plan.merged.sort_by(|a, b| a.1.cmp(&b.1));

    for partition in partitions {
        let is_copied = partition.number == root.number
            || plan
                .merged
                .iter()
                .any(|(p, _)| p.number == partition.number);
        if !is_copied && !matches!(partition.kind(), "" | "swap" | "vfat") {
            return Err(Error::other(format!(
                "its layout is unknown: its /etc/fstab does not mount partition {} ({}), whose \
                 data would be left behind; mount it there, or delete it",
                partition.number,
                partition.kind()
            )));
        }
    }
    Ok(plan)
}

impl<'a> Plan<'a> {
    fn place(&mut self, partition: Option<&'a Partition>, folder: &str, kind: &str) -> Result<()> {
        match partition {
            _ if kind == "swap" || BOOT_LOADERS_FOLDERS.contains(&folder) => {}
            None => self.dropped.push(folder.into()),
            Some(partition) if partition.is_ext() && !folder.contains('\\') => {
                self.merged.push((partition, folder.into()));
            }
            Some(partition) => {
                return Err(Error::other(format!(
                    "its layout is unknown: {folder:?} is on {}; only ext2, ext3 and ext4 in \
                     folders with plain names can be converted, so move those files",
                    partition.kind()
                )));
            }
        }
        Ok(())
    }
}

fn is_disk(device: &str) -> bool {
    let tag = device.split_once('=').map(|(tag, _)| tag);
    device.starts_with("/dev/") || tag.is_some_and(|tag| TAGS.contains(&tag))
}

/// Whether `device`, as fstab has it, is that partition of the first disk.
fn names(device: &str, partition: &Partition) -> bool {
    let by_link = device.strip_prefix("/dev/disk/by-");
    let tagged = by_link.map_or(device.split_once('='), |link| link.split_once('/'));
    if let Some((tag, value)) = tagged {
        let value = value.trim_matches('"').replace(r"\040", " ");
        return partition.tags.get(&tag.to_uppercase()) == Some(&value);
    }
    let number = ["/dev/vda", "/dev/sda", "/dev/xvda", "/dev/nvme0n1p"]
        .into_iter()
        .find_map(|disk| device.strip_prefix(disk));
    number.is_some_and(|number| number.parse() == Ok(partition.number))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn disk() -> Vec<Partition> {
        let partition = |(number, kind, label): (u32, &str, &str)| Partition {
            number,
            tags: [
                ("TYPE", kind),
                ("LABEL", label),
                ("PARTUUID", &format!("id{number}")),
            ]
            .map(|(name, value)| (name.into(), value.into()))
            .into(),
            bytes_present: 0,
            place: String::new(),
            folder: Default::default(),
        };
        let table = [
            (1, "ext4", "root"),
            (2, "ext2", "my logs"),
            (3, "ext4", "var"),
            (4, "swap", ""),
            (15, "vfat", ""),
        ];
        table.map(partition).into()
    }

    #[test]
    fn partitions_are_merged_and_nothing_of_the_hosts_stays_mounted() {
        let fstab = "PARTUUID=id1 / ext4 rw,discard,errors=remount-ro,x-systemd.growfs 0 1\n\
                     LABEL=my\\040logs /var/log ext2 defaults 0 2\n\
                     /dev/disk/by-partuuid/id3 /var ext4 defaults\n\
                     /dev/sda4 none swap sw 0 0\n\
                     PARTUUID=id15 /boot/efi vfat defaults 0 0\n\
                     UUID=elsewhere /data xfs defaults 0 2\n\
                     share /mnt 9p trans=virtio 0 0\n\
                     /swapfile none swap sw 0 0\n\
                     tmpfs /tmp tmpfs defaults 0 0\n";
        let disk = disk();
        let plan = plan(fstab, &disk[0], &disk).unwrap();
        let merged = plan.merged.iter().map(|(p, at)| (p.number, at.as_str()));
        assert!(merged.eq([(3, "/var"), (2, "/var/log")]));
        assert_eq!(plan.dropped, ["/data", "/mnt"]);
        let active = plan.fstab.lines().filter(|line| !line.starts_with('#'));
        assert!(active.eq([
            "/swapfile none swap sw 0 0",
            "tmpfs /tmp tmpfs defaults 0 0",
            "/dev/mapper/root / ext4 defaults,rw,errors=remount-ro 0 0",
        ]));
    }

    #[test]
    fn data_that_would_be_left_behind_is_refused() {
        let disk = disk();
        let refusal = |fstab| plan(fstab, &disk[0], &disk).err().unwrap().to_string();
        assert!(refusal("/dev/vda3 /var ext4 defaults").contains("does not mount partition 2"));
        assert!(refusal("/dev/vda15 /srv vfat defaults").contains("\"/srv\" is on vfat"));
    }
}
