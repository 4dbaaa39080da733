//! Disks, and which of them a config installs to.

use std::fmt;

use ichor_yaml::{Map, Node, emit_inline};

use super::cel::{self, Subject};
use super::{ByteSize, SizeCondition, glob, text_field};
use crate::Minor;

/// A disk as Talos reports it. Text that the hardware does not give is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Disk {
    pub dev_path: String,
    /// Such as `/dev/disk/by-id/...`. Older versions of Talos report none.
    pub symlinks: Vec<String>,
    pub size: ByteSize,
    pub model: String,
    pub serial: String,
    pub wwid: String,
    pub uuid: String,
    pub bus_path: String,
    pub modalias: String,
    /// `nvme`, `sata`, `virtio`, `usb`, `mmc` and so on. Empty for loop, RAID and mapped devices.
    pub transport: String,
    pub rotational: bool,
    pub readonly: bool,
    pub cdrom: bool,
}

/// How a config names its install disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DiskSelector {
    /// `machine.install.disk`: a device, or a link to one.
    Path(String),
    /// `machine.install.diskSelector`.
    Attributes(DiskAttributes),
    /// The `match` of `UnattendedInstallConfig`. Unlike attributes, it excludes nothing by itself.
    Cel(String),
}

/// Attributes that a disk must all match. Strings are globs, in which only `*` is special.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DiskAttributes {
    pub size: Option<SizeCondition>,
    /// Refused from Talos 1.9.
    pub name: Option<String>,
    pub model: Option<String>,
    pub serial: Option<String>,
    pub modalias: Option<String>,
    pub uuid: Option<String>,
    pub wwid: Option<String>,
    pub disk_type: Option<DiskType>,
    pub bus_path: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DiskType {
    /// From Talos 1.9, any non-rotational disk, including NVMe, SD cards and some USB sticks.
    Ssd,
    Hdd,
    Nvme,
    Sd,
}

/// The release from which Talos turns attributes into CEL, and matches them a little differently.
const ATTRIBUTES_AS_CEL: Minor = Minor::v1(9);

impl DiskType {
    pub const ALL: [Self; 4] = [Self::Ssd, Self::Hdd, Self::Nvme, Self::Sd];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ssd => "ssd",
            Self::Hdd => "hdd",
            Self::Nvme => "nvme",
            Self::Sd => "sd",
        }
    }

    fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|candidate| candidate.name() == name)
    }

    /// The one type that describes `disk` best, and the only one that matches it before Talos 1.9.
    pub fn of(disk: &Disk) -> Self {
        match disk.transport.as_str() {
            "nvme" => Self::Nvme,
            "mmc" => Self::Sd,
            _ if disk.rotational => Self::Hdd,
            _ => Self::Ssd,
        }
    }

    fn matches(self, disk: &Disk, talos: Minor) -> bool {
        match self {
            Self::Ssd if talos >= ATTRIBUTES_AS_CEL => !disk.rotational,
            Self::Hdd if talos >= ATTRIBUTES_AS_CEL => disk.rotational,
            _ => self == Self::of(disk),
        }
    }

    fn to_cel(self) -> &'static str {
        match self {
            Self::Ssd => "!disk.rotational",
            Self::Hdd => "disk.rotational",
            Self::Nvme => r#"disk.transport == "nvme""#,
            Self::Sd => r#"disk.transport == "mmc""#,
        }
    }
}

impl fmt::Display for DiskType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl DiskAttributes {
    /// Reads a `diskSelector`. None if Talos would refuse its size or type.
    pub fn from_yaml(selector: &Node) -> Option<Self> {
        let text = |key| text_field(selector, key);
        Some(Self {
            size: text("size").map(|size| size.parse()).transpose().ok()?,
            name: text("name"),
            model: text("model"),
            serial: text("serial"),
            modalias: text("modalias"),
            uuid: text("uuid"),
            wwid: text("wwid"),
            disk_type: text("type").map_or(Some(None), |name| DiskType::from_name(&name).map(Some))?,
            bus_path: text("busPath"),
        })
    }

    /// The value for `machine.install.diskSelector`.
    pub fn to_yaml(&self) -> Node {
        let fields = [
            ("size", self.size.map(|size| size.to_string())),
            ("name", self.name.clone()),
            ("model", self.model.clone()),
            ("serial", self.serial.clone()),
            ("modalias", self.modalias.clone()),
            ("uuid", self.uuid.clone()),
            ("wwid", self.wwid.clone()),
            ("type", self.disk_type.map(|disk_type| disk_type.to_string())),
            ("busPath", self.bus_path.clone()),
        ];
        fields.into_iter().filter_map(|(key, value)| Some((key, value?))).collect::<Map>().into()
    }

    /// Each pattern that is set, after the CEL name of its field.
    fn patterns(&self) -> impl Iterator<Item = (&'static str, &str)> {
        [
            ("uuid", &self.uuid),
            ("wwid", &self.wwid),
            ("model", &self.model),
            ("serial", &self.serial),
            ("modalias", &self.modalias),
            ("bus_path", &self.bus_path),
        ]
        .into_iter()
        .filter_map(|(field, pattern)| Some((field, pattern.as_deref().filter(|pattern| !pattern.is_empty())?)))
    }

    fn matches(&self, disk: &Disk, talos: Minor) -> Option<bool> {
        let considered = if talos >= ATTRIBUTES_AS_CEL {
            !disk.transport.is_empty() && !disk.readonly && !disk.cdrom
        } else {
            let device = disk.dev_path.trim_start_matches("/dev/");
            disk.size.0 > 0 && !["sg", "sr", "loop", "md", "dm-", "ram"].iter().any(|kind| device.starts_with(kind))
        };
        let matches = considered
            && self.size.is_none_or(|size| size.holds(disk.size))
            && self.disk_type.is_none_or(|disk_type| disk_type.matches(disk, talos))
            && self.patterns().all(|(field, pattern)| disk.text(field).is_some_and(|text| glob(pattern, text)));
        // Talos does not report a disk's name in sysfs.
        (!matches || self.name.is_none()).then_some(matches)
    }

    fn to_cel(&self) -> Option<String> {
        let size = self.size.map(|SizeCondition { comparison, size }| match size.in_whole_units() {
            Some((count, unit)) => format!("disk.size {} {count}u * {unit}", comparison.symbol()),
            None => format!("disk.size {} {}u", comparison.symbol(), size.0),
        });
        let terms: Vec<String> = size
            .into_iter()
            .chain(self.patterns().map(|(field, pattern)| format!("glob({}, disk.{field})", cel::quote(pattern))))
            .chain(self.disk_type.map(|disk_type| disk_type.to_cel().to_owned()))
            .chain([r#"disk.transport != "" && !disk.readonly && !disk.cdrom"#.to_owned()])
            .collect();
        self.name.is_none().then(|| terms.join(" && "))
    }
}

impl Disk {
    /// A text field, by its name in CEL.
    pub(super) fn text(&self, field: &str) -> Option<&str> {
        Some(match field {
            "dev_path" => &self.dev_path,
            "model" => &self.model,
            "serial" => &self.serial,
            "wwid" => &self.wwid,
            "uuid" => &self.uuid,
            "bus_path" => &self.bus_path,
            "modalias" => &self.modalias,
            "transport" => &self.transport,
            _ => return None,
        })
    }
}

/// Whether `path` is the kernel's own name for a device, as `/dev/sda` is, rather than a symlink.
fn is_device(path: &str) -> bool {
    path.strip_prefix("/dev/").is_some_and(|name| !name.contains('/'))
}

impl DiskSelector {
    /// Whether Talos 1.9 or newer would select `disk`, or `None` if that is unknown. If several disks match, Talos
    /// takes the first by name.
    pub fn matches(&self, disk: &Disk) -> Option<bool> {
        self.matches_on(disk, ATTRIBUTES_AS_CEL)
    }

    /// Like [`DiskSelector::matches`], for the Talos that runs on the machine while it installs.
    pub fn matches_on(&self, disk: &Disk, talos: Minor) -> Option<bool> {
        match self {
            Self::Path(path) if *path == disk.dev_path || disk.symlinks.contains(path) => Some(true),
            Self::Path(path) => (is_device(path) || !disk.symlinks.is_empty()).then_some(false),
            Self::Attributes(attributes) => attributes.matches(disk, talos),
            Self::Cel(expression) => cel::evaluate(expression, Subject::Disk(disk)),
        }
    }

    /// The expression that picks the same disks. None for a selector by `name`, which CEL lacks.
    pub(crate) fn to_cel(&self) -> Option<String> {
        match self {
            Self::Path(path) if is_device(path) => Some(format!("disk.dev_path == {}", cel::quote(path))),
            Self::Path(path) => Some(format!("{} in disk.symlinks", cel::quote(path))),
            Self::Attributes(attributes) => attributes.to_cel(),
            Self::Cel(expression) => Some(expression.clone()),
        }
    }
}

impl fmt::Display for DiskSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(text) | Self::Cel(text) => f.pad(text.trim()),
            Self::Attributes(attributes) => f.pad(&emit_inline(&attributes.to_yaml())),
        }
    }
}
