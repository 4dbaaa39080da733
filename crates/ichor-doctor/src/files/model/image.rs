//! The image that a VM boots, followed through clones to where it is named.

use ichor_talos_config::{Minor, Version};

use crate::files::field::Field;
use crate::files::objects::Objects;

const PLATFORMS: &str = "metal nocloud openstack aws azure gcp hcloud vmware oracle digital-ocean equinixMetal exoscale \
                         scaleway upcloud vultr akamai cloudstack opennebula";
/// The longest chain of clones that is followed, which also ends any loop.
const LONGEST_CHAIN: usize = 8;

/// A volume's reference to a DataVolume or a claim.
pub(in crate::files) struct Claim<'a> {
    pub(in crate::files) name: Field<'a>,
    /// The entry of `dataVolumeTemplates` that creates it.
    pub(in crate::files) template: Option<Field<'a>>,
    /// That entry, or else the DataVolume or claim of that name.
    pub(in crate::files) definition: Option<Field<'a>>,
}

impl<'a> Claim<'a> {
    pub(in crate::files) fn of(volume: &Field<'a>, vm: Option<&Field<'a>>, objects: &'a Objects) -> Option<Self> {
        let paths = ["dataVolume.name", "persistentVolumeClaim.claimName", "ephemeral.persistentVolumeClaim.claimName"];
        let name = paths.into_iter().find_map(|path| volume.get(path).present())?;
        let mut templates = vm.into_iter().flat_map(|vm| vm.items("dataVolumeTemplates"));
        let template = templates.find(|template| template.text_at("metadata.name") == name.text());
        let apart = |kind| objects.beside(volume.object, kind, name.text()?).map(|object| object.root());
        let definition = template.clone().or_else(|| apart("DataVolume")).or_else(|| apart("PersistentVolumeClaim"));
        Some(Self { name, template, definition })
    }

    /// The part of a DataVolume or claim that has the size, the class and the access modes.
    pub(in crate::files) fn storage(definition: &Field<'a>) -> Field<'a> {
        let mut parts = ["spec.pvc", "spec.storage"].into_iter();
        parts.find_map(|path| definition.get(path).present()).unwrap_or_else(|| definition.get("spec"))
    }

    /// The reference to the claim that a DataVolume is cloned from, looking through a DataSource.
    pub(in crate::files) fn origin(definition: &Field<'a>, objects: &'a Objects) -> Option<Field<'a>> {
        let indirect =
            || objects.meant(&definition.get("spec.sourceRef"), "DataSource")?.get("spec.source.pvc").present();
        definition.get("spec.source.pvc").present().or_else(indirect)
    }
}

pub(in crate::files) struct Image<'a> {
    /// Its URL, or the last name on the way to it.
    pub(in crate::files) at: Field<'a>,
    /// The VM's volume that holds it.
    pub(in crate::files) volume: Field<'a>,
    pub(in crate::files) is_talos: bool,
    pub(in crate::files) platform: Option<&'static str>,
    /// The file has one of Talos's own image names. Otherwise, everything is guessed from a name that somebody chose.
    pub(in crate::files) is_certain: bool,
    pub(in crate::files) version: Option<Version>,
    pub(in crate::files) arch: Option<&'static str>,
    pub(in crate::files) is_iso: bool,
    pub(in crate::files) secure_boot: bool,
}

impl<'a> Image<'a> {
    /// The first Talos image among the VM's volumes, or else its first image.
    pub(super) fn of(vm: Option<&Field<'a>>, spec: &Field<'a>, objects: &'a Objects) -> Option<Self> {
        let disks = spec.items("domain.devices.disks");
        let images = spec.items("volumes").into_iter().filter_map(|volume| {
            let at = source(&volume, vm, objects)?;
            let is_cdrom = disks.iter().any(|it| it.text_at("name") == volume.text_at("name") && it.has("cdrom"));
            Some(Self::named(at, volume, is_cdrom))
        });
        images.min_by_key(|image| (!image.is_certain, !image.is_talos))
    }

    pub(in crate::files) fn named(at: Field<'a>, volume: Field<'a>, is_cdrom: bool) -> Self {
        let text = at.text().unwrap_or_default().split(['?', '#']).next().unwrap_or_default();
        let file = text.rsplit('/').next().unwrap_or_default();
        let arch = ["amd64", "arm64"].into_iter().find(|arch| file.contains(arch));
        let is_url = at.path.ends_with(".url");
        let by_talos = |name: &str| is_url && arch.is_some_and(|arch| file.starts_with(&format!("{name}-{arch}")));
        let is_talos_iso = by_talos("talos") && file.ends_with(".iso") && text.contains("siderolabs");
        let exact = PLATFORMS.split_whitespace().find(|name| by_talos(name)).or(is_talos_iso.then_some("metal"));
        // A server with Talos in its hostname may serve any image.
        let path = text.split_once("://").map_or(text, |(_, rest)| rest.split_once('/').map_or(rest, |(_, path)| path));
        let is_talos = exact.is_some() || path.to_lowercase().contains("talos") || text.contains("factory.talos.dev");
        let words = || file.split(|c: char| !c.is_ascii_alphabetic());
        let hinted = || PLATFORMS.split(' ').take(3).find(|name| is_talos && words().any(|word| word == *name));
        Self {
            platform: exact.or_else(hinted),
            is_certain: exact.is_some(),
            version: version_in(path).filter(|_| is_talos),
            is_iso: is_cdrom || file.ends_with(".iso"),
            secure_boot: file.contains("secureboot"),
            is_talos,
            arch,
            at,
            volume,
        }
    }

    pub(in crate::files) fn minor(&self) -> Option<Minor> {
        self.version.as_ref().map(Version::minor)
    }

    /// How to get the image of another platform. Only the file's name is given: a URL may hold a token.
    pub(in crate::files) fn instead(&self, platform: &str) -> String {
        let file =
            format!("{platform}-{}.{}", self.arch.unwrap_or("amd64"), if self.is_iso { "iso" } else { "raw.xz" });
        let url = self.at.text().filter(|url| url.starts_with("https://factory.talos.dev/") && !url.contains('?'));
        match url.and_then(|url| url.rsplit_once('/')).filter(|_| self.at.shown() == url.unwrap_or_default()) {
            Some((folder, _)) => format!("write `url: {folder}/{file}`"),
            None => format!("import the Image Factory's `{file}`"),
        }
    }
}

fn source<'a>(volume: &Field<'a>, vm: Option<&Field<'a>>, objects: &'a Objects) -> Option<Field<'a>> {
    let Some(claim) = Claim::of(volume, vm, objects) else { return volume.get("containerDisk.image").present() };
    let (mut name, mut definition) = (claim.name, claim.definition);
    for _ in 0..LONGEST_CHAIN {
        let Some(current) = definition else { break };
        let mut urls = ["http", "registry", "s3", "gcs"].into_iter();
        if let Some(url) = urls.find_map(|kind| current.get("spec.source").get(kind).get("url").present()) {
            return Some(url);
        }
        let origin = Claim::origin(&current, objects);
        let other = || ["spec.sourceRef", "spec.source.snapshot"].into_iter().find_map(|it| current.get(it).present());
        match origin.clone().or_else(other) {
            Some(reference) => name = reference.get("name"),
            None if current.has("spec.source.blank") => return None,
            None => break,
        }
        definition = origin.and_then(|origin| objects.meant(&origin, "DataVolume")).map(|object| object.root());
    }
    Some(name)
}

/// A Talos version between slashes or after a colon. In a freely chosen name it could as well be Kubernetes's.
fn version_in(path: &str) -> Option<Version> {
    const BELOW_KUBERNETES: Minor = Minor::v1(24);
    let parts = path.split(['/', ':', '@']).filter(|part| part.starts_with("v1."));
    parts.filter_map(|part| part.parse::<Version>().ok()).find(|version| version.minor() < BELOW_KUBERNETES)
}
