//! The Talos image on Proxmox's storage.

use ichor_spec::{Cluster, ImageFormat, ImageLocation, NodeSpec, Source};
use url::Url;

use crate::config::Proxmox;

#[derive(Clone, Debug)]
pub(crate) struct Image {
    pub(crate) source: Source,
    pub(crate) storage: String,
    /// The file's name, without its ending. Every cluster with the same source shares the file.
    pub(crate) stem: String,
}

/// An image that a host has.
#[derive(Clone, Debug)]
pub(crate) struct ImageVolume {
    pub(crate) id: String,
    pub(crate) is_iso: bool,
}

impl Image {
    pub(crate) fn of(cluster: &Cluster, node: &NodeSpec) -> Option<Self> {
        let (options, source) = (cluster.provider.config::<Proxmox>()?, cluster.boot_source(node)?);
        let stem = format!("ichor-talos-{}-{}", node.image.version.minor(), source.id);
        Some(Self { source, storage: options.image_storage.clone(), stem })
    }

    /// Proxmox's content type.
    pub(crate) fn content(&self) -> &'static str {
        if self.source.is_iso { "iso" } else { "import" }
    }

    /// The URL and its format, if the host can download it. Anything else is uploaded from this machine: Proxmox
    /// unpacks no disk image, and would write a URL's credentials to its task log.
    pub(crate) fn download(&self) -> Option<(&str, ImageFormat)> {
        let ImageLocation::Url(url) = &self.source.location else { return None };
        let has_login = Url::parse(url).is_ok_and(|url| !url.username().is_empty() || url.password().is_some());
        let format = formats().find(|format| url.ends_with(&format!(".{format}")))?;
        (!has_login && self.source.to_string() == *url).then_some((url, format))
    }

    pub(crate) fn file(&self, format: ImageFormat) -> String {
        format!("{}.{format}", self.stem)
    }

    pub(crate) fn volume(&self, format: ImageFormat) -> ImageVolume {
        ImageVolume {
            id: format!("{}:{}/{}", self.storage, self.content(), self.file(format)),
            is_iso: self.source.is_iso,
        }
    }

    /// The volume that it will probably be. The format of an upload is known only once it is unpacked.
    pub(crate) fn usual_volume(&self) -> ImageVolume {
        let usual = if self.source.is_iso { ImageFormat::Iso } else { ImageFormat::Raw };
        self.volume(self.download().map_or(usual, |(_, format)| format))
    }

    pub(crate) fn among(&self, volumes: &[String]) -> Option<ImageVolume> {
        formats().map(|format| self.volume(format)).find(|volume| volumes.contains(&volume.id))
    }
}

fn formats() -> impl Iterator<Item = ImageFormat> {
    [ImageFormat::Qcow2, ImageFormat::Raw, ImageFormat::Iso].into_iter()
}
