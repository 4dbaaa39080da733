//! Killing ichor once each request has taken effect, and before it hears the reply.

use std::collections::BTreeSet;
use std::process::Child;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ichor_testbed::{Proxmox, isolated, wait_until};

use super::{ONE_CONTROL_PLANE, disks, ready};
use crate::project::{Project, Ran};

/// Runs the command until it ends by itself. Each run dies at the first request at which none has died before.
fn kill_at_every_request(project: &Project, proxmox: &Proxmox, command: &str, lets_tasks_end: bool) -> Vec<String> {
    let run: Arc<Mutex<Option<Child>>> = Arc::default();
    let fatal: Arc<Mutex<BTreeSet<String>>> = Arc::default();
    let (victim, seen, mut last_victim) = (run.clone(), fatal.clone(), None);
    proxmox.observe(move |request| {
        // Every task has a new ID.
        let request = request
            .split_once("UPID:")
            .map_or(request.to_owned(), |(path, upid)| format!("{path}{}", upid.split(':').nth(4).unwrap_or_default()));
        let mut victim = victim.lock().unwrap();
        if let Some(child) = victim.as_mut().filter(|child| last_victim != Some(child.id()))
            && seen.lock().unwrap().insert(request)
        {
            last_victim = Some(child.id());
            child.kill().unwrap();
        }
    });
    loop {
        *run.lock().unwrap() = Some(project.start(command));
        wait_until("ichor to end", || run.lock().unwrap().as_mut().unwrap().try_wait().unwrap().is_some());
        let ran = Ran::of(run.lock().unwrap().take().unwrap());
        if ran.code.is_some() {
            ran.succeeds();
            return fatal.lock().unwrap().iter().cloned().collect();
        }
        if lets_tasks_end {
            proxmox.wait_for_tasks();
        }
    }
}

fn lives_through_kills(lets_tasks_end: bool) {
    let (project, proxmox) = ready(&[ONE_CONTROL_PLANE, ("worker,", "worker, dataDisks: {data: 10GiB},")]);
    if !lets_tasks_end {
        proxmox.with(|it| it.task_time = Duration::from_millis(1500));
    }
    let kills = |command: &str, expected: &[&str]| {
        let fatal = kill_at_every_request(&project, &proxmox, command, lets_tasks_end);
        for part in expected {
            assert!(fatal.iter().any(|request| request.contains(part)), "no kill at {part}: {fatal:#?}");
        }
        proxmox.wait_for_tasks();
    };
    kills("up --yes", &["/download-url", "/qemu agent", "/resize", "digest tags", "/status/start"]);
    assert_eq!((proxmox.with(|it| it.vms.len()), proxmox.vms().len(), disks(&proxmox).len()), (2, 2, 5));
    assert!(
        proxmox.vms().values().all(|vm| vm.options["virtio0"].ends_with("size=20G") && vm.options["onboot"] == "1")
    );

    project.edit("worker,", "worker, memory: 5GiB, disk: 25GiB,");
    kills("up --yes", &["/status/shutdown", "/resize", "memory", "/status/start"]);
    let worker = &proxmox.vms()["lab-wk-1"];
    assert!(worker.options["memory"] == "5120" && worker.options["virtio0"].ends_with("size=25G"), "{worker:?}");
    project.run("status --exit-code").succeeds();
    project.run("plan --exit-code").succeeds();

    kills("down --yes", &["/status/stop", "DELETE"]);
    assert_eq!((proxmox.with(|it| it.vms.len()), disks(&proxmox)), (0, vec![]));
}

#[test]
fn a_kill_at_any_request_makes_no_twin_while_its_task_still_runs() {
    isolated(|| lives_through_kills(false));
}

#[test]
fn a_kill_at_any_request_leaves_nothing_half_done_once_its_task_has_ended() {
    isolated(|| lives_through_kills(true));
}
