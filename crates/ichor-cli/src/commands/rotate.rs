//! `rotate`.

use std::sync::Arc;
use std::time::SystemTime;

use ichor_engine::{Access, Inspector};
use ichor_planner::{Intent, Request};
use ichor_talos_config::{Credential, Rotation, Secrets};
use ichor_yaml::{Diagnostic, Source};
use serde_json::json;

use super::converge::request;
use crate::args::{Goal, Rotatable, Rotate};
use crate::live::Live;
use crate::printer::Printer;
use crate::project::Project;
use crate::rules::{BAD_ARGUMENT, CANNOT_ROTATE, CANNOT_RUN};
use crate::run::Run;
use crate::show::{GREEN, spinner};
use crate::viewer::read_talosconfig;
use crate::{Exit, Failure, credentials, rotation_file};

pub(super) async fn run(mut project: Project, options: &Rotate, printer: &Printer) -> Result<Exit, Failure> {
    let asked: Vec<Credential> = options.credentials.iter().map(|it| credential(*it)).collect::<Result<_, _>>()?;
    check_project(&project)?;
    project.cluster.addons.clear();
    let goal = Goal { no_drain: options.no_drain, no_backup: options.no_backup, ..Goal::default() };
    let request = Request { intent: Intent::Rotate, ..request(&project, &goal)? };
    let (cluster, mut run) = (&project.cluster, Run::begin(&project, request, &options.pace, printer)?);

    let old = project.secrets()?;
    let saved = rotation_file::read(&project, &old)?;
    let rotation = match &saved {
        Some(saved) => resumed(saved, &asked, options)?,
        None if options.adopt => Arc::new(Rotation::between(old.clone(), adopted(&project, &old, options).await?)),
        None => Arc::new(Rotation::between(old.clone(), generated(&old, &asked)?)),
    };
    let names = names(&rotation.credentials());
    run.request.rotation = Some(Arc::clone(&rotation));
    let access = Access::during(crate::providers::driver(cluster), cluster, Arc::clone(&rotation)).await?;
    let mut live = Live::with(access, cluster.clone(), old).await?;
    let mut plan = live.plan(&run.request).await;
    // A rotation is not begun while its plan cannot be shown to the end.
    if saved.is_none() && plan.refusals.is_empty() {
        let waits = plan.waits.iter().filter(|wait| wait.deadline.is_some());
        let reasons = waits.map(|wait| format!("{} is waiting for {}", wait.subject, wait.awaited));
        plan.refusals.extend(reasons.map(|reason| {
            CANNOT_ROTATE.finding(reason).help(
"a rotation needs every node; `ichor doctor` shows what is wrong, and a dead node must be replaced or pruned first")
        }));
    }
    run.agree(&plan)?;
    if saved.is_none() {
        rotation_file::save(&project, &rotation, printer)?;
    }
    run.prepare(&live, &plan).await?;

    let done = run.execute(&live, &plan).await;
    let ending = if !run.has_failed() {
        rotation_file::commit(&project, &rotation)
            .and_then(|()| credentials::keep(cluster, rotation.new_secrets()).map(drop))
    } else if is_untouched(&live, &rotation).await {
        printer.note("No node has the new secrets, so they are discarded.");
        rotation_file::remove(cluster)
    } else {
        rotation_file::unfinished(cluster).map_or(Ok(()), Err)
    };
    run.show_new(ending.err().into_iter().collect());
    let report = json!({"rotated": if run.has_failed() { Vec::new() } else { names.clone() }});
    Ok(run.conclude(&done, report, |_| {
        let file = &cluster.secrets;
        format!("{GREEN}Done.{GREEN:#} Rotated {}.\nNext: commit {file}, which has the new secrets.", names.join(", "))
    }))
}

fn names(credentials: &[Credential]) -> Vec<&'static str> {
    credentials.iter().map(|credential| credential.name()).collect()
}

fn credential(asked: Rotatable) -> Result<Credential, Diagnostic> {
    let why = match asked {
        Rotatable::TalosCa => return Ok(Credential::TalosCa),
        Rotatable::KubernetesCa => return Ok(Credential::KubernetesCa),
        Rotatable::Tokens => return Ok(Credential::Tokens),
        Rotatable::ServiceAccount => return Ok(Credential::ServiceAccount),
        Rotatable::Secretbox => return Ok(Credential::Secretbox),
        Rotatable::EtcdCa => {
            "the etcd CA is not rotated: members with different CAs refuse each other, and etcd would lose its quorum"
        }
        Rotatable::AggregatorCa => {
            "the aggregator CA is not rotated: extension API servers would refuse requests until they restart, and ichor cannot find them all"
        }
        Rotatable::ClusterSecret => {
            "the cluster ID and secret are not rotated: discovery would split in two, and KubeSpan would be cut"
        }
    };
    Err(CANNOT_ROTATE.finding(why).help("to replace it, create a new cluster with new secrets, and move the workloads"))
}

fn check_project(project: &Project) -> Result<(), Diagnostic> {
    let secrets = &project.cluster.secrets;
    if secrets.file().is_none_or(|path| path.exists() && !path.is_file()) {
        let finding = CANNOT_ROTATE.finding(format!("the secrets are {secrets}, which ichor cannot write to"));
        return Err(finding.help(
            "save them in an encrypted file and point `secrets` at it; after the rotation, store that file's contents \
             where they came from",
        ));
    }
    match crate::shared_secrets::with_other_spec(&project.cluster) {
        Some(shared) => Err(CANNOT_ROTATE
            .finding(shared.message())
            .help("give this cluster its own copy of the secrets file first")),
        None => Ok(()),
    }
}

fn resumed(saved: &Arc<Rotation>, asked: &[Credential], options: &Rotate) -> Result<Arc<Rotation>, Diagnostic> {
    let begun = saved.credentials();
    // With none left, only the file of a finished rotation is still to be removed.
    if begun.is_empty() || options.adopt || asked.iter().all(|credential| begun.contains(credential)) {
        return Ok(Arc::clone(saved));
    }
    let finding = CANNOT_ROTATE.finding(format!("a rotation of {} is unfinished", names(&begun).join(", ")));
    Err(finding.help("finish it first, by running `ichor rotate` with no argument"))
}

fn generated(old: &Secrets, asked: &[Credential]) -> Result<Secrets, Diagnostic> {
    if asked.is_empty() {
        let finding = BAD_ARGUMENT.finding("no rotation is unfinished, and none was asked for");
        return Err(finding.help(format!("name what to rotate: {}", names(&Credential::ALL).join(", "))));
    }
    let renewed = spinner("Generating the new keys", || old.renewed(asked, SystemTime::now()));
    renewed.map_err(|error| CANNOT_RUN.finding(error.to_string()).help("check this machine's clock"))
}

/// The bundle with the CAs of the first control plane that has others than the secrets.
async fn adopted(project: &Project, old: &Secrets, options: &Rotate) -> Result<Secrets, Diagnostic> {
    let (cluster, driver) = (&project.cluster, crate::providers::driver(&project.cluster));
    let access = match &options.talosconfig {
        Some(path) => {
            Access::with_talosconfig(driver, &read_talosconfig(&Source::read_sensitive(path)?)?, Some(cluster))
        }
        None => Access::new(driver, cluster, old).await?,
    };
    let mut has_read = false;
    for node in cluster.control_planes() {
        let Ok(inspector) = Inspector::connect(&access, node.name.as_str(), &node.address, &[]).await else { continue };
        let Some(config) = inspector.config().await else { continue };
        let new = old.with_cas_of(&config).ok_or_else(|| {
            let finding = CANNOT_ROTATE.finding(format!("{} has another etcd CA than the secrets", node.address));
            finding.help("it is a node of another cluster; check the spec's addresses and its secrets file")
        })?;
        if new != *old {
            return Ok(new);
        }
        has_read = true;
    }
    Err(match has_read {
        true => {
            CANNOT_ROTATE.finding("the nodes have the CAs that are in the secrets").help("there is nothing to adopt")
        }
        false => CANNOT_ROTATE
            .finding("no control plane node let ichor read its config")
            .help("pass `--talosconfig` with the `os:admin` talosconfig that `talosctl rotate-ca` wrote"),
    })
}

/// Whether no node has anything of the new secrets. Each is asked again, because the reply to a config may have been lost.
async fn is_untouched(live: &Live, rotation: &Rotation) -> bool {
    let access = live.watcher.access();
    for node in &live.desired.cluster().nodes {
        let Ok(inspector) = Inspector::connect(&access, node.name.as_str(), &node.address, &[]).await else {
            return false;
        };
        if inspector.config().await.is_none_or(|config| rotation.has_touched(&config)) {
            return false;
        }
    }
    true
}
