//! Whether a node gets through its boot, or its shutdown.

use std::time::{Duration, SystemTime};

use ichor_planner::{Member, Service, Stage};

use super::chain::{Check, Link};
use super::evidence::NodeEvidence;
use super::log::{Log, quote};
use super::rules::SERVICE_STUCK;
use super::settings::Advice;

ichor_yaml::rules! {
    pub(super) static RULES;

    BOOT_TASK_FAILED = Error "boot-task-failed" "A step of Talos's boot has failed",
        "After a failure in `machine.files` or `machine.disks`, Talos starts neither the kubelet nor etcd. It leaves \
         its API open for a corrected config, and reboots after 5 or 35 minutes.";

    NODE_BUSY = Error "node-busy" "A node is starting or stopping",
        "The node is installing, booting or shutting down, and shows no fault. Each takes a few minutes at most.";

    EXTENSION_WAITS = Error "extension-waits" "An extension's service does not start",
        "The boot waits for every extension. Kubernetes works meanwhile, but the node stays `booting`, and reboots \
         every 70 minutes.";

    SHUTDOWN_STUCK = Error "shutdown-stuck" "A reboot or an upgrade hangs",
        "Talos stops every pod before it unmounts their volumes. If the storage system ran in those pods, the kernel \
         waits for it forever.";
}

/// Longer than Talos gives a drain and the pods' grace periods together.
const LONGEST_TASK: Duration = Duration::from_secs(15 * 60);
/// What the kernel says of a network volume whose server is gone.
const LOST_STORAGE: [&str; 5] =
    ["libceph: connect", "not responding", "detected conn error", "ping timeout of", "has not responded in"];

pub(super) fn check(node: &NodeEvidence, member: &Member, now: Option<SystemTime>) -> Check {
    let log = Log(&node.details.kernel_log);
    let trouble = match member.stage {
        Stage::Booting | Stage::Running => failed_task(node, log).or_else(|| stuck_service(node, member)),
        Stage::Installing | Stage::Unknown => None,
        _ => stuck_shutdown(node, member, log, now),
    };
    let busy = || {
        let is_busy = !matches!(member.stage, Stage::Booting | Stage::Running) || !member.runtime_up;
        let task = log.running_task().map(|task| format!(", in the task {}", task.name)).unwrap_or_default();
        let finding = NODE_BUSY.finding(match member.stage {
            Stage::Running => format!("the container runtime of {} is not healthy yet", node.name),
            stage => format!("{} is still {stage}{task}", node.name),
        });
        let help = format!("wait, and follow `talosctl dmesg -f -n {}`", node.address);
        is_busy.then(|| Check::symptom(Link::Boot, finding.help(help)))
    };
    trouble.or_else(busy).or_else(|| extension(node, member)).unwrap_or(Check::sound(Link::Boot))
}

fn failed_task(node: &NodeEvidence, log: Log<'_>) -> Option<Check> {
    let (line, rest) = log.last(&[" failed, rebooting in "])?;
    let task = line.split(" failed, ").next()?.rsplit(' ').next()?;
    // The error follows on lines of its own, as a list if there are several.
    let reason = rest.messages().find(|it| !it.is_empty() && !it.ends_with("occurred:")).unwrap_or_default();
    let reason = quote(reason.trim_start_matches("* "));
    let finding = BOOT_TASK_FAILED.finding(format!("the boot of {} has stopped at {task}: {reason}", node.name));
    let fault = node.config_fault(ichor_yaml::Stage::Boot);
    let finding = match fault.as_ref().and_then(|fault| fault.help_text().zip(fault.field_path())) {
        Some((help, field)) => finding.help(help).field(field),
        None => finding.help("correct `machine.files` or `machine.disks`, and apply the config"),
    };
    Some(Check::cause(Link::Boot, finding).incurable_if(fault.is_some()))
}

fn is_stuck(service: &Service) -> bool {
    match service.state.as_str() {
        "Running" => service.healthy == Some(false),
        state => !matches!(state, "Finished" | "Skipped"),
    }
}

fn describe(node: &NodeEvidence, service: &Service) -> String {
    let state = match service.state.as_str() {
        "Running" => "is unhealthy".to_owned(),
        "Initialized" => "has not been started".to_owned(),
        "Failed" => "has failed".to_owned(),
        state => format!("is {}", state.to_lowercase()),
    };
    // Between two exits a service is "running", and its failed health check does not say why.
    if let Some(exit) = node.service_exit(&service.id) {
        return format!("{} on {} has exited: {}", service.id, node.name, exit.reason());
    }
    let detail = if service.detail.is_empty() { String::new() } else { format!(": {}", quote(&service.detail)) };
    format!("{} on {} {state}{detail}", service.id, node.name)
}

fn stuck_service(node: &NodeEvidence, member: &Member) -> Option<Check> {
    // In dependency order. etcd has its own check.
    let mut chain = ["containerd", "cri", "trustd", "kubelet"].into_iter().filter_map(|id| node.service(id));
    let service = chain.find(|service| is_stuck(service) || node.service_exit(&service.id).is_some())?;
    if let Some(check) = crash_loop(node, member, &service.id, Link::Boot) {
        return Some(check);
    }
    let finding = SERVICE_STUCK
        .finding(describe(node, service))
        .help(format!("read `talosctl dmesg -n {0}` and `talosctl logs {1} -n {0}`", node.address, service.id));
    Some(Check::symptom(Link::Boot, finding))
}

/// The finding for a service that exits again and again.
pub(super) fn crash_loop(node: &NodeEvidence, member: &Member, service: &str, link: Link) -> Option<Check> {
    let reason = node.service_exit(service).filter(|exit| exit.is_crash_loop())?.reason();
    let log_command = format!("talosctl logs {service} -n {}", node.address);
    let advice = Advice::new(&member.config, service, &reason, &log_command);
    let finding = SERVICE_STUCK.finding(format!("{service} on {} keeps exiting: {reason}", node.name));
    Some(Check::cause(link, advice.add_to(finding)).incurable_if(advice.is_certain))
}

fn extension(node: &NodeEvidence, member: &Member) -> Option<Check> {
    let service = member.services.iter().find(|it| it.id.starts_with("ext-") && is_stuck(it))?;
    let lacks_channel = service.detail.contains("/dev/virtio-ports/");
    let help = if lacks_channel {
        "give the VM a guest agent channel (on Proxmox, the option QEMU Guest Agent), or drop the extension".to_owned()
    } else if service.detail.contains("service config") {
        format!("add an `ExtensionServiceConfig` named {}, or drop the extension", &service.id["ext-".len()..])
    } else {
        format!("read `talosctl logs {} -n {}`, or drop the extension", service.id, node.address)
    };
    let finding = EXTENSION_WAITS.finding(describe(node, service)).help(help);
    // An extension that fails after the boot has ended does not make the node reboot.
    let finding =
        if member.stage == Stage::Booting { finding } else { finding.with_severity(ichor_yaml::Severity::Warning) };
    Some(Check::aside(Link::Boot, finding).incurable_if(lacks_channel))
}

fn stuck_shutdown(node: &NodeEvidence, member: &Member, log: Log<'_>, now: Option<SystemTime>) -> Option<Check> {
    let task = log.running_task()?;
    let (_, since_then) = log.last(&[&format!("task {} (", task.name)])?;
    let age = now.zip(task.since).and_then(|(now, since)| now.duration_since(since).ok()).unwrap_or_default();
    let reason = match since_then.last(&LOST_STORAGE) {
        Some((line, _)) => format!("with a network volume whose server is gone: {}", quote(line)),
        None if age > LONGEST_TASK => format!("for {} minutes", age.as_secs() / 60),
        None => return None,
    };
    let finding = SHUTDOWN_STUCK
        .finding(format!("{} is {}, and hangs in the task {} {reason}", node.name, member.stage, task.name))
        .help(format!(
            "from Talos 1.12, `talosctl reboot --mode force -n {}` unblocks a reboot; otherwise power-cycle the node. \
             Next time, first stop the pods that use network volumes",
            node.address
        ));
    Some(Check::cause(Link::Boot, finding))
}
