//! One module for each command, or for a few that share their work.

mod against;
mod backup;
pub(crate) mod capi;
mod console;
mod converge;
mod credentials;
mod day_two;
mod discover;
mod doctor;
mod explain;
mod image;
mod import;
mod init;
mod logs;
mod manual;
mod migrate;
mod nodes;
mod render;
mod rotate;
mod status;
mod support;
mod tunnel;

use ichor_planner::Intent;
use ichor_spec::Need;
use ichor_yaml::{Diagnostic, Severity};
use serde_json::json;

use crate::args::{Args, Command, Goal, Selection};
use crate::credentials::Client;
use crate::printer::Printer;
use crate::project::Project;
use crate::rules::CANNOT_RUN;
use crate::show::counted;
use crate::viewer::Viewer;
use crate::{Exit, Failure};

pub(crate) fn run(args: Args, printer: &Printer) -> Result<Exit, Failure> {
    let file = args.file.as_deref();
    let project = || Project::load(file);
    let needed = |need| Project::load_needed(file, need, printer);
    let access = || needed(Need::Access);
    let settled = || project()?.outside_rotation();
    let viewer = |access, need| Viewer::open(file, access, need, printer);
    let of_nodes = |nodes| Goal { selection: Selection { nodes, pools: Vec::new() }, ..Goal::default() };
    if matches!(args.command, Command::Plan { .. } | Command::Up { .. } | Command::Status(_)) {
        std::thread::spawn(ichor_engine::prepare_tls);
    }
    match args.command {
        Command::Init(options) => init::run(&options, file, printer),
        Command::Import(options) => import::run(options, printer),
        Command::Migrate(options) => migrate::run(&options, file, printer),
        Command::Check => check(project()?, printer),
        Command::Render { output, force, template: true } => capi::template(project()?, output, force, printer),
        Command::Render { output, force, .. } => render::run(settled()?, output, force, printer),
        Command::Discover { targets, yaml } => discover::run(&targets, yaml, printer),
        Command::Plan { goal, exit_code, against: Some(against), markdown } => {
            against::run(file, &against, &goal.selection, exit_code, markdown, printer)
        }
        Command::Plan { goal, exit_code, markdown, .. } => {
            block_on(converge::plan(settled()?, &goal, exit_code, markdown, printer))?
        }
        Command::Up { goal, pace } => block_on(converge::up(settled()?, &goal, &pace, printer))?,
        Command::Down(pace) => block_on(converge::down(project()?, &pace, printer))?,
        Command::Status(ref options) => {
            block_on(status::run(viewer(&options.access, Need::Access)?, options, printer))?
        }
        Command::Logs(ref options) => block_on(logs::run(viewer(&options.access, Need::Access)?, options, printer))?,
        Command::Support { ref output, ref access } => {
            block_on(support::run(viewer(access, Need::Access)?, output, printer))?
        }
        Command::Doctor(options) => doctor::run(&options, file, printer),
        Command::Reboot { selection, no_drain, pace } => {
            let goal = Goal { selection, no_drain, ..Goal::default() };
            block_on(day_two::maintain(project()?, Intent::Reboot, &goal, &pace, printer))?
        }
        Command::Drain { nodes, pace } => block_on(day_two::maintain(
            capi::with_only_machines(project()?)?,
            Intent::Drain,
            &of_nodes(nodes),
            &pace,
            printer,
        ))?,
        Command::Uncordon { nodes, pace } => block_on(day_two::maintain(
            capi::with_only_machines(access()?)?,
            Intent::Uncordon,
            &of_nodes(nodes),
            &pace,
            printer,
        ))?,
        Command::Shutdown { selection, no_drain, pace } => {
            // Only a drain needs the gates. When the power is running out, an error in a patch must not be in the way.
            let is_whole = selection.nodes.is_empty() && selection.pools.is_empty();
            let (project, goal) =
                (if is_whole { access()? } else { project()? }, Goal { selection, no_drain, ..Goal::default() });
            block_on(day_two::maintain(project, Intent::Shutdown, &goal, &pace, printer))?
        }
        Command::Rotate(options) => block_on(rotate::run(project()?, &options, printer))?,
        Command::Backup(ref options) => {
            block_on(backup::run(viewer(&options.access, Need::Backup)?, options, printer))?
        }
        Command::Restore { snapshot, replace, bootstrap, discard_data, pace } => {
            let goal = Goal { replace, bootstrap, discard_data, ..Goal::default() };
            block_on(day_two::restore(capi::with_only_machines(project()?)?, snapshot, &goal, &pace, printer))?
        }
        Command::Kubeconfig { issue, user, group } => {
            let user = user.as_deref().map(|user| (user, group.as_deref()));
            credentials::issue(&access()?, Client::Kubernetes, user, &issue, printer)
        }
        Command::Talosconfig { issue, role } => {
            credentials::issue(&access()?, Client::Talos(role), None, &issue, printer)
        }
        Command::Env { shell } => credentials::env(&access()?, shell, printer),
        Command::Exec { command } => credentials::exec(&capi::with_addresses(access()?)?, &command),
        Command::Tunnel(ports) => block_on(tunnel::run(access()?, &ports, printer))?,
        Command::Console { node } => block_on(console::run(capi::with_machines(access()?)?, &node, printer))?,
        Command::Nodes(selection) => nodes::run(&access()?, &selection, printer),
        Command::Image { selection, register } => image::run(&needed(Need::Images)?, &selection, register, printer),
        Command::Explain { code } => explain::run(code.as_deref(), printer),
        Command::Completions { shell } => Ok(manual::completions(shell, printer)),
        Command::Man { dir } => manual::pages(&dir, printer),
        Command::Schema => {
            printer.file(format_args!("{:#}\n", ichor_spec::schema(&crate::providers::IN_SPEC)));
            Ok(Exit::Success)
        }
    }
}

/// Loading has already checked the spec. The secrets are checked if they can be decrypted, and are not required.
fn check(project: Project, printer: &Printer) -> Result<Exit, Failure> {
    // A command could ask for a password, which a check should not need.
    let has_file = project.cluster.secrets.file().is_some() && project.has_secrets();
    let problems = if has_file { project.secrets().err().map(|Failure(found)| found) } else { None };
    let is_locked = |finding: &Diagnostic| finding.is(&ichor_sops::rules::NO_KEY);
    let softened =
        |finding: Diagnostic| if is_locked(&finding) { finding.with_severity(Severity::Info) } else { finding };
    let shared = crate::shared_secrets::shared_secrets_warning(&project);
    let mut found: Vec<Diagnostic> = problems.into_iter().flatten().map(softened).chain(project.warnings).collect();
    found.extend(shared);
    found.sort_by_key(Diagnostic::severity);
    printer.conclude(json!({}), &found);
    let exit = Exit::judging(&found);
    if !printer.wants_json() && matches!(exit, Exit::Success) {
        let warnings = found.iter().filter(|finding| finding.severity() == Severity::Warning).count();
        let nodes = counted(project.cluster.nodes.len(), "node");
        printer.note(format_args!("{}: {nodes}, no errors, {}", project.cluster.name, counted(warnings, "warning")));
    }
    Ok(exit)
}

/// Offline commands start no runtime.
fn block_on<T>(work: impl Future<Output = T>) -> Result<T, Diagnostic> {
    ichor_engine::raise_open_file_limit();
    let runtime = tokio::runtime::Runtime::new().map_err(|error| {
        CANNOT_RUN
            .finding(format!("cannot start threads: {error}"))
            .help("raise this user's limits on processes and files")
    })?;
    let result = runtime.block_on(work);
    // A name lookup that hangs cannot be cancelled, and is not worth waiting for.
    runtime.shutdown_background();
    Ok(result)
}
