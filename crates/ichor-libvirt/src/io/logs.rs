//! Serial logs. Only root on the host can open them, so they are read as volumes of a transient pool.

use super::virsh::{Failure, INPUT};
use super::{Libvirt, parse};
use crate::config::LOG_FOLDER;

pub(super) const POOL: &str = "1c402000-7a10-8000-8000-706f6f6c0002";

pub(super) async fn read(libvirt: &Libvirt, log: &str) -> Result<Option<String>, Failure> {
    let download = ["vol-download", "--pool", POOL, "--vol", log, "--file", "/dev/stdout"];
    with_logs(libvirt, async |logs| match logs.contains(&log) {
        true => libvirt.virsh.run_lossy(&download).await.map(Some),
        false => Ok(None),
    })
    .await
}

/// Also deletes the older logs that libvirt has rotated.
pub(super) async fn delete(libvirt: &Libvirt, log: &str) -> Result<(), Failure> {
    with_logs(libvirt, async |logs| {
        for name in logs.iter().filter(|name| name.starts_with(log)) {
            libvirt.virsh.run(&["vol-delete", "--pool", POOL, "--vol", name]).await?;
        }
        Ok(())
    })
    .await
}

async fn with_logs<T>(libvirt: &Libvirt, work: impl AsyncFnOnce(&[&str]) -> Result<T, Failure>) -> Result<T, Failure> {
    let (virsh, _storage) = (&libvirt.virsh, libvirt.storage.lock().await);
    let xml = format!(
        "<pool type='dir'><name>ichor-logs</name><uuid>{POOL}</uuid><target><path>{LOG_FOLDER}</path></target></pool>"
    );
    if let Err(failure) = virsh.feed(&["pool-create", "--file", INPUT], xml.as_bytes()).await {
        // An interrupted run may have left it.
        virsh.run(&["pool-refresh", "--pool", POOL]).await.map_err(|_| failure)?;
    }
    let result = match virsh.run_lossy(&["vol-list", "--pool", POOL]).await {
        Ok(table) => work(&parse::volume_names(&table)).await,
        Err(failure) => Err(failure),
    };
    virsh.run(&["pool-destroy", "--pool", POOL]).await?;
    result
}
