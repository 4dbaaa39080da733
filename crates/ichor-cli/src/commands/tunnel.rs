//! `tunnel`.

use tokio::signal::unix::{SignalKind, signal};

use super::credentials::print_variables;
use crate::args::LocalPorts;
use crate::local_access::{LocalAccess, tunnel_folder};
use crate::printer::Printer;
use crate::project::Project;
use crate::rules::{BAD_ARGUMENT, CANNOT_LISTEN};
use crate::show::table;
use crate::{Exit, Failure};

pub(super) async fn run(project: Project, local: &LocalPorts, printer: &Printer) -> Result<Exit, Failure> {
    let cluster = &project.cluster;
    if !crate::providers::driver(cluster).needs_tunnel() {
        let finding =
            BAD_ARGUMENT.finding(format!("the nodes of {} are directly reachable, and need no tunnel", cluster.name));
        return Err(finding.help("run `eval \"$(ichor env)\"`").into());
    }
    let (secrets, folder) = (project.issuer()?, tunnel_folder(cluster));
    let _lock = folder.lock().map_err(|finding| match finding.is(&ichor_engine::ALREADY_RUNNING) {
        true => CANNOT_LISTEN
            .finding(format!("a tunnel to {} is already open", cluster.name))
            .help("use it with `eval \"$(ichor env)\"`, or stop it first"),
        false => finding,
    })?;
    // Signals are handled before the credentials are written, so that no signal leaves them behind.
    let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
    let [mut interrupt, mut terminate, mut hangup] = kinds.map(|kind| signal(kind).ok());
    let ports = (local.kubernetes_port.unwrap_or(0), local.talos_port.unwrap_or(0));
    let (mut local_access, variables) = LocalAccess::open(cluster, &secrets, folder, ports).await?;
    match &local_access {
        LocalAccess::Proxy(tunnel) => printer.note(format_args!("A proxy to {} is at {}.", cluster.name, tunnel.url())),
        LocalAccess::Ports(ports) => {
            let nodes = table(["NODE", "ADDRESS"], ports.nodes.iter().map(|(name, at)| [name.clone(), at.to_string()]));
            let (kubernetes, talos) = (ports.kubernetes.address(), ports.talos.address());
            printer.note(format_args!("Kubernetes is at https://{kubernetes}, and Talos at {talos}.\n\n{nodes}"));
        }
    }
    printer.note("Set these in another shell. Ctrl-C closes the tunnel.");
    print_variables(cluster, variables, local.shell, printer)?;
    tokio::select! {
        () = local_access.maintain() => {}
        () = next(&mut interrupt) => {}
        () = next(&mut terminate) => {}
        () = next(&mut hangup) => {}
    }
    Ok(Exit::Success)
}

pub(super) async fn next(signals: &mut Option<tokio::signal::unix::Signal>) {
    match signals {
        Some(signals) => drop(signals.recv().await),
        None => std::future::pending().await,
    }
}
