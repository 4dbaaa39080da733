//! `kubeconfig`, `talosconfig`, `env` and `exec`.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use ichor_engine::{Destination, Overwrite, StateFolder};
use ichor_spec::Cluster;
use ichor_talos_config::Secrets;
use ichor_yaml::{Diagnostic, Indent, emit};
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};

use super::tunnel::next;
use crate::args::{Issue, Shell};
use crate::credentials::{Client, keep, merge};
use crate::local_access::{LocalAccess, Variables, files_in, tunnel_folder};
use crate::output::Outputs;
use crate::printer::Printer;
use crate::project::Project;
use crate::rules::{BAD_ARGUMENT, CANNOT_RUN};
use crate::{Exit, Failure};

pub(super) fn issue(
    project: &Project,
    client: Client,
    user: Option<(&str, Option<&str>)>,
    issue: &Issue,
    printer: &Printer,
) -> Result<Exit, Failure> {
    let secrets = project.issuer()?;
    let config = match user {
        Some(user) => Client::issue_for_user(&project.cluster, &secrets, user, issue.ttl)?,
        None => client.issue(&project.cluster, &secrets, issue.ttl)?,
    };
    match &issue.output {
        _ if issue.merge => {
            let (path, context) = merge::into_file(client, &config, issue.output.as_deref())?;
            printer.note(format_args!("Merged into {}, as the current context {context}", path.display()));
        }
        Some(path) if Destination::of(path)? != Destination::Stdout => {
            let help = "add this cluster to it with `--merge`, or replace it with `--force`";
            let mut outputs = Outputs::new(project, issue.force, help);
            outputs.add(path, emit([&config], Indent::Two), |file| client.wrote(file, &project.cluster, &secrets))?;
            outputs.write(Overwrite::Durably)?;
            printer.note(format_args!("Wrote {}", path.display()));
        }
        _ if printer.wants_json() => printer.file(format_args!("{:#}\n", config.to_json())),
        _ => printer.file(emit([&config], Indent::Two)),
    }
    Ok(Exit::Success)
}

pub(super) fn env(project: &Project, shell: Shell, printer: &Printer) -> Result<Exit, Failure> {
    let cluster = &project.cluster;
    let mut files = keep(cluster, &project.issuer()?)?;
    if cluster.provider.is_on_pod_network() {
        files = files_in(&tunnel_folder(cluster));
        if !files.iter().all(|(_, path)| path.exists()) {
            printer.note("These files exist while `ichor tunnel` runs. `ichor exec -- CMD` needs no other process.");
        }
    } else if crate::providers::driver(cluster).needs_tunnel() {
        printer.note(
            "These nodes are not directly reachable. Use `ichor exec -- CMD` or `ichor tunnel` to connect to them.",
        );
    }
    print_variables(cluster, files.into_iter().map(|(name, path)| (name, path.into())).collect(), shell, printer)?;
    Ok(Exit::Success)
}

pub(super) fn print_variables(
    cluster: &Cluster,
    variables: Variables,
    shell: Shell,
    printer: &Printer,
) -> Result<(), Diagnostic> {
    let mut texts = Vec::new();
    for (name, value) in variables.into_iter().chain(ichor_kubevirt::io::host::host_variable(cluster)) {
        let value = value.into_string().map_err(|path| {
            BAD_ARGUMENT
                .finding(format!("{} is not UTF-8", path.display()))
                .help("use `ichor exec`, or rename the folder")
        })?;
        texts.push((name, value));
    }
    if printer.wants_json() {
        printer.file(format_args!("{:#}\n", texts.into_iter().collect::<Value>()));
    } else {
        printer.file(texts.iter().map(|(name, value)| export(shell, name, value)).collect::<String>());
    }
    Ok(())
}

fn export(shell: Shell, name: &str, value: &str) -> String {
    match shell {
        Shell::Sh => format!("export {name}='{}'\n", value.replace('\'', r"'\''")),
        Shell::Fish => format!("set -gx {name} '{}'\n", value.replace('\\', r"\\").replace('\'', r"\'")),
    }
}

/// Where no tunnel is needed, the command replaces this process, so that its signals and exit status are its own.
pub(super) fn exec(project: &Project, command: &[OsString]) -> Result<Exit, Failure> {
    let (cluster, secrets) = (&project.cluster, project.issuer()?);
    let variables = keep(cluster, &secrets)?;
    let Some((program, arguments)) = command.split_first() else { return Ok(Exit::Success) };
    let mut command = Command::new(program);
    command.args(arguments).envs(variables).envs(ichor_kubevirt::io::host::host_variable(cluster));
    let error = match crate::providers::driver(cluster).needs_tunnel() {
        false => command.exec(),
        true => match super::block_on(beside_a_tunnel(cluster, &secrets, command))?? {
            Ok(status) => std::process::exit(status.code().unwrap_or(128 + status.signal().unwrap_or_default())),
            Err(error) => error,
        },
    };
    Err(CANNOT_RUN
        .finding(format!("cannot run {}: {error}", program.display()))
        .help("install it, or give its path")
        .into())
}

async fn beside_a_tunnel(
    cluster: &Cluster,
    secrets: &Secrets,
    mut command: Command,
) -> Result<io::Result<ExitStatus>, Diagnostic> {
    let folder = StateFolder::of(cluster).within(&format!("exec-{}", std::process::id()));
    let (mut local_access, variables) = LocalAccess::open(cluster, secrets, folder, (0, 0)).await?;
    if matches!(local_access, LocalAccess::Proxy(_)) {
        for name in ["https_proxy", "no_proxy", "NO_PROXY"] {
            command.env_remove(name);
        }
    }
    command.envs(variables);
    // Ctrl-C reaches the command too, which decides what it means.
    let (_interrupts, mut terminate) = (signal(SignalKind::interrupt()), signal(SignalKind::terminate()).ok());
    let mut command = tokio::process::Command::from(command);
    Ok(tokio::select! {
        status = command.kill_on_drop(true).status() => status,
        () = async { tokio::select! { () = next(&mut terminate) => {}, () = local_access.maintain() => {} } } => {
            Ok(ExitStatus::from_raw(SignalKind::terminate().as_raw_value()))
        }
    })
}
