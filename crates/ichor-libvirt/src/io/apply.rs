//! Carrying out an operation. The change by which the inventory sees it as done always comes last.

use std::time::Duration;

use ichor_engine::{StepError, StepErrorKind};
use ichor_spec::Source;
use tokio::time::{Instant, sleep};

use super::virsh::{Failure, INPUT, Virsh};
use super::{Libvirt, lock, logs, parse, volumes};
use crate::config::{Names, OWN_POOL_UUID, SEED_NAMESPACE};
use crate::plan::{Operation, Power, Shape};

/// The power button makes Talos stop its pods and unmount their volumes. The planner has already drained the node.
const SHUTDOWN: Duration = Duration::from_secs(10 * 60);
/// A guest that is still booting misses the button.
const PRESS_AGAIN: Duration = Duration::from_secs(15);

/// Always retryable: the planner reads the inventory again first, and may find another way.
impl From<Failure> for StepError {
    fn from(failure: Failure) -> Self {
        Self::from_source(StepErrorKind::Retryable, failure)
    }
}

pub(super) async fn apply(libvirt: &Libvirt, operation: &Operation) -> Result<(), StepError> {
    let virsh = &libvirt.virsh;
    match operation {
        Operation::StartPool { xml, is_active } => {
            if let Some(xml) = xml {
                virsh.feed(&["pool-define", "--file", INPUT], xml.as_bytes()).await?;
            }
            if !is_active {
                virsh.run(&["pool-start", "--build", "--pool", OWN_POOL_UUID]).await?;
            }
            virsh.run(&["pool-autostart", "--pool", OWN_POOL_UUID]).await?;
        }
        Operation::CreateNetwork { xml, uuid, .. } => {
            virsh.feed(&["net-define", "--file", INPUT], xml.as_bytes()).await?;
            start_network(virsh, uuid, false).await?;
        }
        Operation::StartNetwork { uuid, is_active } => start_network(virsh, uuid, *is_active).await?,
        Operation::Reserve { network, remove, add } => {
            let changes = remove.iter().map(|old| ("delete", old)).chain(add.iter().map(|new| ("add-last", new)));
            for (change, reservation) in changes.collect::<Vec<_>>() {
                let xml = reservation.xml();
                virsh.run(&["net-update", "--live", "--config", network, change, "ip-dhcp-host", xml.trim()]).await?;
            }
        }
        Operation::LoadImage { pool, source } => load_image(libvirt, pool, source).await?,
        Operation::CreateMachine { uuid, xml, disks, seed, .. } => {
            for disk in disks {
                volumes::create_disk(libvirt, disk).await?;
            }
            if let Some(seed) = seed {
                volumes::write_seed(libvirt, seed).await?;
            }
            virsh.feed(&["define", "--validate", "--file", INPUT], xml.as_bytes()).await?;
            start(virsh, uuid, Power::Off).await?;
        }
        Operation::StartMachine { uuid, power } => start(virsh, uuid, *power).await?,
        Operation::RetireSeed { uuid, seed } => {
            volumes::write_seed(libvirt, seed).await?;
            virsh
                .run(&["metadata", "--live", "--config", "--remove", "--uri", SEED_NAMESPACE, "--domain", uuid])
                .await?;
        }
        Operation::Resize { uuid, is_running, shape, .. } => {
            if *is_running {
                shut_down(virsh, uuid).await?;
            }
            reshape(libvirt, uuid, shape).await?;
            start(virsh, uuid, Power::Off).await?;
        }
        Operation::DeleteMachine { uuid, is_active, volumes, log, keeps_data_disks } => {
            if let Some(uuid) = uuid.as_ref().filter(|_| *is_active) {
                virsh.run(&["destroy", "--domain", uuid]).await?;
            }
            volumes::delete_all(libvirt, volumes).await?;
            // The machine is deleted even if its log cannot be.
            let _ = logs::delete(libvirt, log).await;
            if let Some(uuid) = uuid {
                // libvirt keeps a domain that has any of these, unless it is told to drop them.
                let mut with = vec!["--nvram", "--managed-save", "--snapshots-metadata", "--checkpoints-metadata"];
                // The TPM may unlock the data disks. Only libvirt 8.9 and later know this option.
                if *keeps_data_disks && virsh.run(&["dumpxml", "--domain", uuid]).await?.contains("<tpm ") {
                    with.push("--keep-tpm");
                }
                virsh.run(&[&["undefine", "--domain", uuid], &with[..]].concat()).await?;
            }
        }
        Operation::DeleteNetwork { uuid, is_active } => {
            if *is_active {
                virsh.run(&["net-destroy", "--network", uuid]).await?;
            }
            virsh.run(&["net-undefine", "--network", uuid]).await?;
        }
        Operation::DeleteImage { volumes } => volumes::delete_all(libvirt, volumes).await?,
        Operation::DeletePool => {
            virsh.run(&["pool-destroy", "--pool", OWN_POOL_UUID]).await?;
            // This removes the folder only if it is empty. If it is not, it holds files that are not ours.
            let _ = virsh.run(&["pool-delete", "--pool", OWN_POOL_UUID]).await;
            virsh.run(&["pool-undefine", "--pool", OWN_POOL_UUID]).await?;
        }
    }
    Ok(())
}

async fn start_network(virsh: &Virsh, uuid: &str, is_active: bool) -> Result<(), Failure> {
    if !is_active {
        virsh.run(&["net-start", "--network", uuid]).await?;
    }
    virsh.run(&["net-autostart", "--network", uuid]).await.map(drop)
}

async fn load_image(libvirt: &Libvirt, pool: &str, source: &Source) -> Result<(), StepError> {
    let meter = lock(&libvirt.meters).entry(source.id.clone()).or_default().clone();
    let image = libvirt.cache.fetch(source, &meter).await.map_err(StepError::failed)?;
    Ok(volumes::upload_image(libvirt, pool, Names::image(source), &image, &meter).await?)
}

async fn start(virsh: &Virsh, uuid: &str, power: Power) -> Result<(), Failure> {
    virsh.run(&["autostart", "--domain", uuid]).await?;
    match power {
        Power::Off => virsh.run(&["start", "--domain", uuid]).await.map(drop),
        Power::Paused => virsh.run(&["resume", "--domain", uuid]).await.map(drop),
        Power::Running => Ok(()),
    }
}

async fn shut_down(virsh: &Virsh, uuid: &str) -> Result<(), StepError> {
    let (deadline, mut next_press) = (Instant::now() + SHUTDOWN, Instant::now());
    while virsh.run(&["list", "--uuid"]).await?.contains(uuid) {
        if Instant::now() >= deadline {
            let minutes = SHUTDOWN.as_secs() / 60;
            return Err(StepError::failed(format!(
                "it still runs after {minutes} minutes; `virsh destroy` cuts its power"
            )));
        }
        if Instant::now() >= next_press {
            // This fails if the VM has just stopped, which the next poll shows.
            let _ = virsh.run(&["shutdown", "--mode", "acpi", "--domain", uuid]).await;
            next_press = Instant::now() + PRESS_AGAIN;
        }
        sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}

async fn reshape(libvirt: &Libvirt, uuid: &str, shape: &Shape) -> Result<(), Failure> {
    for (volume, size) in &shape.grow {
        volumes::grow(libvirt, volume, *size).await?;
    }
    for disk in &shape.create {
        volumes::create_disk(libvirt, disk).await?;
    }
    let xml = libvirt.virsh.run(&["dumpxml", "--inactive", "--security-info", "--domain", uuid]).await?;
    libvirt.virsh.feed(&["define", "--file", INPUT], parse::reshaped(&xml, shape)?.as_bytes()).await.map(drop)
}
