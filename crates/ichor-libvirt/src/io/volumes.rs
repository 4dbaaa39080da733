//! Making and deleting volumes. libvirt gives each the mode 0600.

use std::ffi::OsStr;
use std::time::Duration;

use ichor_engine::{LocalImage, Meter};
use ichor_talos_config::ByteSize;

use super::virsh::{Failure, INPUT, Virsh};
use super::{Libvirt, cidata, parse};
use crate::config::{WholeImage, disk_xml};
use crate::plan::{NewDisk, Seed, Volume};

const UPLOAD_TIMEOUT: Duration = Duration::from_secs(2 * 3600);

pub(super) async fn create_disk(libvirt: &Libvirt, disk: &NewDisk) -> Result<(), Failure> {
    let (virsh, _storage) = (&libvirt.virsh, libvirt.storage.lock().await);
    let backing = match &disk.backing {
        Some(image) => {
            Some((virsh.run(&["vol-path", "--pool", &disk.pool, "--vol", &image.volume]).await?, image.format))
        }
        None => None,
    };
    let backing = backing.as_ref().map(|(path, format)| (path.trim_end_matches('\n'), *format));
    // `vol-create-as` puts the image's path into its XML unescaped.
    let xml = disk_xml(&disk.name, disk.size.bytes(), backing);
    virsh.feed(&["vol-create", "--pool", &disk.pool, "--file", INPUT], xml.as_bytes()).await.map(drop)
}

pub(super) async fn grow(libvirt: &Libvirt, volume: &Volume, size: ByteSize) -> Result<(), Failure> {
    let (bytes, _storage) = (format!("{}b", size.bytes()), libvirt.storage.lock().await);
    libvirt
        .virsh
        .run(&["vol-resize", "--pool", &volume.pool, "--vol", &volume.name, "--capacity", &bytes])
        .await
        .map(drop)
}

pub(super) async fn delete_all(libvirt: &Libvirt, volumes: &[Volume]) -> Result<(), Failure> {
    let _storage = libvirt.storage.lock().await;
    for volume in volumes {
        delete(&libvirt.virsh, &volume.pool, &volume.name).await?;
    }
    Ok(())
}

/// A volume that exists is overwritten whole and in place, so a running machine sees the new one when it reboots.
pub(super) async fn write_seed(libvirt: &Libvirt, seed: &Seed) -> Result<(), Failure> {
    let (mut image, _storage) = (cidata::volume(seed), libvirt.storage.lock().await);
    match seed.existing {
        Some(size) => image.resize(image.len().max(size.bytes().try_into().unwrap_or_default()), 0),
        None => create_raw(&libvirt.virsh, &seed.pool, &seed.name, image.len() as u64).await?,
    }
    libvirt
        .virsh
        .feed(&["vol-upload", "--pool", &seed.pool, "--vol", &seed.name, "--file", INPUT], &image)
        .await
        .map(drop)
}

pub(super) async fn upload_image(
    libvirt: &Libvirt,
    pool: &str,
    volume: String,
    image: &LocalImage,
    meter: &Meter,
) -> Result<(), Failure> {
    let (virsh, _storage) = (&libvirt.virsh, libvirt.storage.lock().await);
    meter.set("uploading to libvirt", 0, None);
    let whole = WholeImage { volume, format: image.format, size: image.size };
    let table = virsh.run_lossy(&["vol-list", "--pool", pool]).await?;
    let listed = || parse::volume_names(&table).into_iter();
    let markers = || listed().filter(|name| WholeImage::from_marker(name).is_some_and(|it| it.volume == whole.volume));
    let is_there = listed().any(|name| name == whole.volume);
    // Another run has uploaded the image meanwhile, and its VMs may already use it.
    if is_there && markers().next().is_some() {
        return Ok(());
    }
    for name in markers().chain(is_there.then_some(whole.volume.as_str())) {
        delete(virsh, pool, name).await?;
    }
    create_raw(virsh, pool, &whole.volume, image.length).await?;
    let upload = ["vol-upload", "--sparse", "--pool", pool, "--vol", &whole.volume, "--file"].map(OsStr::new);
    virsh.run_within(UPLOAD_TIMEOUT, &[&upload[..], &[image.path.as_os_str()]].concat(), &[]).await?;
    create_raw(virsh, pool, &whole.marker(), 0).await
}

async fn create_raw(virsh: &Virsh, pool: &str, name: &str, bytes: u64) -> Result<(), Failure> {
    let capacity = format!("{bytes}b");
    let arguments = ["vol-create-as", "--pool", pool, "--name", name, "--capacity", &capacity];
    virsh.run(&[&arguments[..], &["--format", "raw", "--allocation", "0"]].concat()).await.map(drop)
}

async fn delete(virsh: &Virsh, pool: &str, name: &str) -> Result<(), Failure> {
    virsh.run(&["vol-delete", "--pool", pool, "--vol", name]).await.map(drop)
}
