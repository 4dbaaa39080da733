//! The names of libvirt objects. Volumes and pools cannot carry metadata, so their names and UUIDs mark them as ours.

use ichor_spec::{ImageFormat, Source, derived_uuid, short_digest};
use ichor_talos_config::ByteSize;

/// The storage pool that all clusters without a `pool` share.
pub const OWN_POOL: &str = "ichor";
pub const OWN_POOL_UUID: &str = "1c402000-7a10-8000-8000-706f6f6c0001";
/// Under the folder that AppArmor and SELinux let QEMU use.
pub const OWN_POOL_FOLDER: &str = "/var/lib/libvirt/images/ichor";
pub(super) const USUAL_POOL_FOLDER: &str = "/var/lib/libvirt/images";
/// The only folder in which SELinux lets libvirt write a serial log.
pub const LOG_FOLDER: &str = "/var/log/libvirt/qemu";

const IMAGE: &str = "ichor-image-";
const WHOLE: &str = ".whole.";

/// The names of one cluster's objects.
#[derive(Clone, Debug)]
pub struct Names {
    cluster: String,
    mark: String,
}

impl Names {
    pub fn new(cluster: &str) -> Self {
        let tag: String = short_digest(&["volumes", cluster]).chars().take(10).collect();
        Self { cluster: cluster.to_owned(), mark: format!(".ichor-{tag}.") }
    }

    pub fn network(&self) -> String {
        format!("ichor-{}", self.cluster)
    }

    pub fn network_uuid(&self) -> String {
        derived_uuid(&["network", &self.cluster])
    }

    pub fn system_disk(&self, domain: &str) -> String {
        format!("{domain}{}system.qcow2", self.mark)
    }

    pub fn data_disk(&self, domain: &str, serial: &str) -> String {
        format!("{domain}{}data-{serial}.qcow2", self.mark)
    }

    pub fn cidata(&self, domain: &str) -> String {
        format!("{domain}{}cidata.iso", self.mark)
    }

    /// In [`LOG_FOLDER`].
    pub fn serial_log(&self, domain: &str) -> String {
        format!("{domain}{}serial.log", self.mark)
    }

    /// The domain that a volume was created for, if it belongs to this cluster.
    pub fn domain_of<'a>(&self, volume: &'a str) -> Option<&'a str> {
        volume.split_once(&self.mark).map(|(domain, _)| domain)
    }

    /// The volume that holds an image, for every cluster.
    pub fn image(source: &Source) -> String {
        format!("{IMAGE}{}.img", source.id)
    }

    pub fn is_image(volume: &str) -> bool {
        let id = volume.strip_prefix(IMAGE).and_then(|rest| rest.strip_suffix(".img"));
        id.is_some_and(|id| id.len() == 16 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
    }
}

/// Volumes cannot be renamed, so an empty marker volume records that an image's upload is complete.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WholeImage {
    pub volume: String,
    pub format: ImageFormat,
    /// The size of the disk in it.
    pub size: ByteSize,
}

impl WholeImage {
    pub fn marker(&self) -> String {
        format!("{}{WHOLE}{}.{}", self.volume, self.format, self.size.bytes())
    }

    pub fn from_marker(name: &str) -> Option<Self> {
        let (volume, rest) = name.split_once(WHOLE).filter(|(volume, _)| Names::is_image(volume))?;
        let (format, size) = rest.split_once('.')?;
        let formats = [ImageFormat::Qcow2, ImageFormat::Raw, ImageFormat::Iso];
        let format = formats.into_iter().find(|known| known.to_string() == format)?;
        Some(Self { volume: volume.to_owned(), format, size: ByteSize(size.parse().ok()?) })
    }
}
