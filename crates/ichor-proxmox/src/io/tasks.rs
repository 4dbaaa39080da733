//! Proxmox's tasks. A reply of 200 means only that one has begun.

use std::time::Duration;

use reqwest::Method;
use tokio::time::{Instant, sleep};

use super::Proxmox;
use super::client::{Client, escape, on_host};
use super::error::Error;
use super::replies::{LogLine, Task};

/// Enough to download an image over a slow line, or to copy one to a slow disk.
const LONGEST_TASK: Duration = Duration::from_secs(60 * 60);
/// How long a task's host may fail to answer, as when its API restarts.
const LONGEST_OUTAGE: Duration = Duration::from_secs(30);

pub(super) const CREATE: &str = "qmcreate";
const UPLOAD: &str = "imgcopy";
pub(super) const DOWNLOAD: &str = "download";

/// The pauses between polls, which grow from short to a second, up to a deadline.
pub(super) struct Polling {
    started: Instant,
    time_limit: Duration,
}

impl Polling {
    pub(super) fn up_to(time_limit: Duration) -> Self {
        Self { started: Instant::now(), time_limit }
    }

    pub(super) async fn pause(&self, awaited: &str) -> Result<(), Error> {
        let elapsed = self.started.elapsed();
        if elapsed > self.time_limit {
            return Err(Error::Failed(format!("gave up waiting for {awaited} after {} seconds", elapsed.as_secs())));
        }
        sleep((elapsed / 4).clamp(Duration::from_millis(50), Duration::from_secs(1))).await;
        Ok(())
    }
}

impl Client {
    /// Makes a call, and waits for its task, if it starts one.
    pub(super) async fn run(&self, method: Method, path: &str, form: &[(&str, &str)]) -> Result<(), Error> {
        match self.write(method, path, form).await? {
            Some(upid) => self.finish(&upid).await,
            None => Ok(()),
        }
    }

    pub(super) async fn finish(&self, upid: &str) -> Result<(), Error> {
        // The task may run on another host than the one that the call was for.
        let host = upid.split(':').nth(1).ok_or_else(|| Error::Unreadable(format!("{upid:?} is not a task's ID")))?;
        let path = on_host(host, &format!("tasks/{}", escape(upid)));
        let (polling, mut answered) = (Polling::up_to(LONGEST_TASK), Instant::now());
        loop {
            match self.get::<Task>(&format!("{path}/status")).await {
                Ok(Task { exitstatus: None, .. }) => answered = Instant::now(),
                Ok(Task { exitstatus: Some(result), .. }) if is_success(&result) => return Ok(()),
                Ok(Task { exitstatus: Some(result), r#type, .. }) => {
                    let detail = if r#type == DOWNLOAD { self.download_failure(&path).await } else { None };
                    return Err(Error::Failed(detail.map_or(result.clone(), |detail| format!("{result} ({detail})"))));
                }
                Err(error) if !error.is_outage() => return Err(error),
                Err(error) if answered.elapsed() > LONGEST_OUTAGE => return Err(Error::NoReply(error.to_string())),
                Err(_) => {}
            }
            polling.pause(&format!("the task {upid}")).await?;
        }
    }

    /// The task's result is only wget's exit code. The reason is the last thing that wget said.
    async fn download_failure(&self, task: &str) -> Option<String> {
        let log: Vec<LogLine> = self.get(&format!("{task}/log?limit=5000")).await.ok()?;
        log.iter()
            .rev()
            .map(|line| line.t.to_string())
            .find(|line| !line.trim().is_empty() && !line.starts_with("TASK "))
    }

    /// The token's own, and others' if it may audit the host.
    pub(super) async fn active_tasks(&self, host: &str) -> Result<Vec<Task>, Error> {
        let mut tasks: Vec<Task> = self.get(&on_host(host, "tasks?source=active&limit=1000")).await?;
        tasks.retain(|task| task.endtime.is_none());
        Ok(tasks)
    }

    /// Waits for the tasks that an interrupted run may have left, however they end.
    pub(super) async fn outwait(&self, host: &str, matters: impl Fn(&Task) -> bool + Sync) -> Result<(), Error> {
        let polling = Polling::up_to(LONGEST_TASK);
        while let Some(task) = self.active_tasks(host).await?.into_iter().find(&matters) {
            polling.pause(&format!("the task {}", task.upid)).await?;
        }
        Ok(())
    }
}

/// An upload is listed before it is whole, and its task runs on the host that was dialled, not on the one that it is for.
pub(super) async fn outwait_uploads(driver: &Proxmox, client: &Client) -> Result<(), Error> {
    for host in driver.inventories.last().hosts.iter().filter(|host| !host.is_down) {
        client.outwait(&host.name, |task| task.r#type == UPLOAD).await?;
    }
    Ok(())
}

pub(super) fn is_success(result: &str) -> bool {
    result == "OK" || result.starts_with("WARNINGS: ")
}
