//! Carrying out operations. Each reads the VM again, so that one that was interrupted does only what is left.

use std::time::Duration;

use reqwest::Method;

use super::client::{Client, on_host};
use super::error::Error;
use super::inventory::{read_next_options, read_options, read_power};
use super::tasks::Polling;
use super::{Proxmox, create, image};
use crate::plan::{How, Operation, Power, Target};
use crate::vm::{CDROM, Changes, Mark, Options, SYSTEM_SERIAL, Wanted, own_disk, why_kept};

/// How long a guest is given to shut down before its power is cut. Its node has been drained, or does not answer.
const SHUTDOWN_SECONDS: &str = "180";
/// How long high availability may take to act, since it only queues a start or a stop.
const POWER_TIMEOUT: Duration = Duration::from_secs(300);

pub(super) async fn apply(driver: &Proxmox, client: &Client, operation: &Operation) -> Result<(), Error> {
    let vm = |target| OwnVm { client, target };
    match operation {
        Operation::LoadImage { host, image } => image::load(driver, client, host, image).await,
        Operation::Create { target, wanted, image, .. } => create::create(driver, client, target, wanted, image).await,
        Operation::Configure { target, wanted, how, .. } => vm(target).configure(wanted, *how).await,
        Operation::Stop(target) => {
            vm(target).read().await?;
            vm(target).shut_down().await
        }
        Operation::EjectIso(target) => {
            let (options, _) = vm(target).read().await?;
            vm(target).set(&options, &[(CDROM, "none,media=cdrom")]).await
        }
        Operation::DeleteSystemDisk(target) => vm(target).delete_system_disk().await,
        Operation::Delete(target) => vm(target).delete().await,
    }
}

#[derive(Clone, Copy)]
pub(super) struct OwnVm<'a> {
    pub(super) client: &'a Client,
    pub(super) target: &'a Target,
}

impl OwnVm<'_> {
    fn path(self, rest: &str) -> String {
        on_host(&self.target.host, &format!("qemu/{}{rest}", self.target.mark.vmid))
    }

    /// Fails unless the VM is still the one that was planned for. A deleted VM's ID is given to the next one.
    pub(super) async fn read(self) -> Result<(Options, Mark), Error> {
        let planned = &self.target.mark;
        let options = read_options(self.client, &self.target.host, planned.vmid).await?;
        let identity = |mark: &Mark| (mark.vmid, mark.cluster.clone(), mark.vm.clone(), mark.fingerprint.clone());
        match Mark::of(&options).filter(|mark| identity(mark) == identity(planned)) {
            Some(mark) => Ok((options, mark)),
            None => Err(Error::Failed(format!("VM {} no longer has the mark of {}", planned.vmid, planned.vm))),
        }
    }

    async fn power(self) -> Result<Power, Error> {
        Ok(read_power(self.client, &self.target.host, self.target.mark.vmid).await?.0)
    }

    /// Proxmox refuses the change if the VM's options are no longer `seen`.
    async fn set(self, seen: &Options, form: &[(&str, &str)]) -> Result<(), Error> {
        let digest = seen.get("digest").map(|digest| ("digest", digest.as_str()));
        let form: Vec<(&str, &str)> = form.iter().copied().chain(digest).collect();
        self.client.run(Method::POST, &self.path("/config"), &form).await
    }

    pub(super) async fn change(self, seen: &Options, changes: &Changes) -> Result<(), Error> {
        let deleted = changes.delete.join(",");
        let mut form: Vec<(&str, &str)> =
            changes.set.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
        form.extend((!deleted.is_empty()).then_some(("delete", deleted.as_str())));
        if form.is_empty() { Ok(()) } else { self.set(seen, &form).await }
    }

    pub(super) async fn configure(self, wanted: &Wanted, how: How) -> Result<(), Error> {
        let (options, mark) = self.read().await?;
        if mark.new {
            // The datacenter may restrict tags. A VM without them is only harder to recognise on a dead host.
            match self.set(&options, &[("tags", &wanted.tags(&options, Some(&mark)))]).await {
                Ok(()) | Err(Error::Refused { status: 403, .. }) => {}
                Err(error) => return Err(error),
            }
        }
        if how == How::Restart {
            self.shut_down().await?;
        }
        let changed = self.make_match(wanted).await;
        // A VM that was shut down for a change that Proxmox refuses is better left running as it was.
        let starts = how == How::Restart || (how == How::Start && changed.is_ok());
        let started = if starts { self.start().await } else { Ok(()) };
        changed.and(started)
    }

    async fn make_match(self, wanted: &Wanted) -> Result<(), Error> {
        let (mut options, mut mark) = self.read().await?;
        let changes = wanted.changes(&options, Some(&mark), None);
        // Someone has started it since the plan. Only the planner may decide on a restart.
        if changes.need_restart() && self.power().await? != Power::Stopped {
            return Ok(());
        }
        for (slot, size) in &changes.grow {
            let size = format!("{}M", size.bytes() >> 20);
            self.client.run(Method::PUT, &self.path("/resize"), &[("disk", slot), ("size", &size)]).await?;
            (options, mark) = self.read().await?;
        }
        self.change(&options, &wanted.changes(&options, Some(&mark), None)).await
    }

    async fn start(self) -> Result<(), Error> {
        self.read().await?;
        if self.power().await? != Power::Stopped {
            return Ok(());
        }
        // The start of an interrupted run may come first.
        match self.client.run(Method::POST, &self.path("/status/start"), &[]).await {
            Err(error) if !error.says("already running") => Err(error),
            _ => self.await_power("the VM to start", |power| power != Power::Stopped).await,
        }
    }

    async fn await_power(self, awaited: &str, is_reached: fn(Power) -> bool) -> Result<(), Error> {
        let polling = Polling::up_to(POWER_TIMEOUT);
        while !is_reached(self.power().await?) {
            polling.pause(awaited).await?;
        }
        Ok(())
    }

    async fn stop_with(self, path: &str, form: &[(&str, &str)]) -> Result<(), Error> {
        self.client.run(Method::POST, &self.path(path), form).await?;
        self.await_power("the VM to stop", |power| power == Power::Stopped).await
    }

    async fn shut_down(self) -> Result<(), Error> {
        if self.power().await? == Power::Stopped {
            return Ok(());
        }
        self.stop_with("/status/shutdown", &[("timeout", SHUTDOWN_SECONDS), ("forceStop", "1")]).await
    }

    /// Stops a VM that may be deleted, and returns its options. A disk may be attached up to the moment that it stops.
    async fn stop_for_deletion(self, is_whole: bool) -> Result<Options, Error> {
        self.deletable(is_whole).await?;
        let (power, is_highly_available) = read_power(self.client, &self.target.host, self.target.mark.vmid).await?;
        if power != Power::Stopped {
            // The shutdown of an interrupted run holds the VM's lock. High availability takes no such parameter.
            self.stop_with("/status/stop", if is_highly_available { &[] } else { &[("overrule-shutdown", "1")] })
                .await?;
        }
        self.deletable(is_whole).await
    }

    async fn deletable(self, is_whole: bool) -> Result<Options, Error> {
        let (options, mark) = self.read().await?;
        let pending = read_next_options(self.client, &self.target.host, mark.vmid).await?;
        match why_kept(&options, &mark, is_whole).or_else(|| why_kept(&pending, &mark, is_whole)) {
            Some((reason, help)) => Err(Error::Failed(format!("it {reason}; {help}"))),
            None => Ok(options),
        }
    }

    async fn delete(self) -> Result<(), Error> {
        self.stop_for_deletion(true).await?;
        // Without `purge`, a VM that high availability or replication names is refused.
        self.client.run(Method::DELETE, &self.path("?purge=1"), &[]).await
    }

    /// The firmware's keys go too, as the new system may need others. The TPM stays: it may unlock the data disks.
    async fn delete_system_disk(self) -> Result<(), Error> {
        let options = self.stop_for_deletion(false).await?;
        let Some(system_disk) = own_disk(&options, SYSTEM_SERIAL) else { return Ok(()) };
        let slots: Vec<&str> =
            ["efidisk0", system_disk.slot].into_iter().filter(|it| options.contains_key(*it)).collect();
        let slots = slots.join(",");
        let result = self.set(&options, &[("delete", &slots), ("force", "1"), ("onboot", "0")]).await;
        if matches!(result, Err(Error::Failed(_))) {
            // A deletion that fails stays pending, and would take effect unasked at a later start.
            self.client.run(Method::POST, &self.path("/config"), &[("revert", &slots)]).await?;
        }
        result
    }
}
