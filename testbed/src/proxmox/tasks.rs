//! Tasks. What one does takes effect only when it ends, and that is also when it may fail.

use std::time::Instant;

use serde_json::{Value, json};

use super::Datacenter;
use super::request::{Reply, Request};

type Work = Box<dyn FnOnce(&mut Datacenter, &mut Vec<String>) -> Result<(), String> + Send>;

pub(super) struct Task {
    upid: String,
    host: String,
    token: String,
    /// What both the list of tasks and the task's status have.
    fields: Value,
    pub(super) due: Instant,
    work: Option<Work>,
    pub(super) result: Option<String>,
    log: Vec<String>,
}

impl Datacenter {
    /// `work` gets the task's log.
    pub(super) fn start_task(
        &mut self,
        request: &Request,
        kind: &str,
        id: &str,
        work: impl FnOnce(&mut Self, &mut Vec<String>) -> Result<(), String> + Send + 'static,
    ) -> Reply {
        // An upload's task runs on the host that was dialled.
        let host = if kind == "imgcopy" { "pve1" } else { &request.segments[1] };
        let (pid, now, token) = (self.unique_number(), jiff::Timestamp::now().as_second(), request.token.clone());
        let upid = format!("UPID:{host}:{pid:08X}:{pid:08X}:{now:08X}:{kind}:{id}:{token}:");
        self.tasks.push(Task {
            fields: json!({"id": id, "node": host, "pid": pid, "pstart": pid, "starttime": now, "type": kind, "upid": upid}),
            upid: upid.clone(),
            host: host.to_owned(),
            token,
            due: Instant::now() + self.task_time,
            work: Some(Box::new(work)),
            result: None,
            log: Vec::new(),
        });
        Ok(upid.into())
    }

    pub(super) fn finish_tasks(&mut self) {
        for index in 0..self.tasks.len() {
            let task = &mut self.tasks[index];
            let is_due = task.due <= Instant::now() && self.hosts[&task.host];
            let Some(work) = task.work.take_if(|_| is_due) else { continue };
            let mut log = Vec::new();
            let result = work(self, &mut log);
            log.push(result.as_ref().map_or_else(|error| format!("TASK ERROR: {error}"), |()| "TASK OK".to_owned()));
            (self.tasks[index].log, self.tasks[index].result) = (log, Some(result.err().unwrap_or("OK".to_owned())));
        }
    }

    pub(super) fn active_tasks(&self, request: &Request, host: &str) -> Value {
        let sees_all = self.may(request, &format!("/nodes/{host}"), "Sys.Audit");
        let active = self.tasks.iter().filter(|task| task.host == host && task.result.is_none());
        let listed = active.filter(|task| {
            (sees_all || task.token == request.token)
                && request.get("typefilter").is_none_or(|kind| task.fields["type"] == kind)
        });
        listed.map(|task| task.with(json!({"saved": "0", "status": "RUNNING", "user": task.token}))).collect()
    }

    pub(super) fn task(&self, request: &Request, host: &str, upid: &str, part: &str) -> Reply {
        let task = self.tasks.iter().find(|task| task.upid == upid && task.host == host);
        let task = task.ok_or("no such task".to_owned())?;
        if part == "log" {
            let limit = request.get("limit").and_then(|limit| limit.parse().ok()).unwrap_or(50);
            return Ok(task.log.iter().zip(1..).take(limit).map(|(line, n)| json!({"n": n, "t": line})).collect());
        }
        let (user, name) = task.token.split_once('!').unwrap_or_default();
        let mut status = task.with(json!({"status": "running", "tokenid": name, "user": user}));
        if let Some(result) = &task.result {
            (status["status"], status["exitstatus"]) = (json!("stopped"), json!(result));
        }
        Ok(status)
    }
}

impl Task {
    fn with(&self, mut more: Value) -> Value {
        for (name, value) in self.fields.as_object().into_iter().flatten() {
            more[name] = value.clone();
        }
        more
    }
}
