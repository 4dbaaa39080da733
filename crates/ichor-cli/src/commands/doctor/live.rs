//! `doctor`, on a live cluster.

use std::path::Path;
use std::sync::Arc;

use ichor_doctor::live::{Diagnosis, diagnose};
use ichor_engine::{Access, Direct, StateFolder};
use ichor_planner::{Desired, Request, Time};
use ichor_spec::Cluster;
use ichor_talos_config::{Secrets, TalosRole};
use ichor_yaml::Source;

use super::markdown;
use crate::credentials::Client;
use crate::printer::Printer;
use crate::project::Project;
use crate::show::chain;
use crate::viewer::read_talosconfig;
use crate::{Exit, Failure};

pub(super) async fn of_spec(project: Project) -> Result<Diagnosis, Failure> {
    let (cluster, provider) = (&project.cluster, crate::providers::driver(&project.cluster));
    // The doctor runs no command of the spec's, so it uses the credentials that an earlier run has kept.
    let kept = StateFolder::of(cluster).path(Client::Talos(TalosRole::Admin).file_name());
    if cluster.secrets.file().is_none() && kept.exists() {
        let talosconfig = read_talosconfig(&Source::read(&kept)?)?;
        return Ok(diagnose(&ichor_engine::examine_with_talosconfig(provider, &talosconfig).await?));
    }
    let (access, secrets) = if project.has_secrets() {
        let secrets = project.secrets()?;
        (crate::rotation_file::access(&project, &secrets).await?, secrets)
    } else {
        (Access::anonymous(provider), Secrets::placeholder())
    };
    let (mut evidence, observed) = ichor_engine::examine(&access, cluster).await;
    // Whatever stops `up` from configuring a machine explains why it is still in maintenance mode.
    if project.partial.is_none() && crate::rotation_file::unfinished(cluster).is_none() {
        let (desired, record) = (Desired::new(cluster.clone(), secrets), StateFolder::of(cluster).record());
        let plan = ichor_planner::plan(&desired, &Request::default(), &observed, &record, Time::ZERO);
        evidence.add_objections(plan.refusals.iter().chain(&plan.findings));
    }
    Ok(without_waived(diagnose(&evidence), Some(cluster)))
}

pub(crate) fn without_waived(mut diagnosis: Diagnosis, cluster: Option<&Cluster>) -> Diagnosis {
    diagnosis.causes.retain(|cause| {
        let node = cause.node.as_ref().and_then(|name| cluster?.node(name));
        !cluster.is_some_and(|cluster| cluster.waived(cause.finding.code(), node.map(|node| &node.name)))
    });
    diagnosis
}

pub(super) async fn of_talosconfig(path: &Path) -> Result<Diagnosis, Failure> {
    let talosconfig = read_talosconfig(&Source::read(path)?)?;
    Ok(diagnose(&ichor_engine::examine_with_talosconfig(Arc::new(Direct::default()), &talosconfig).await?))
}

pub(super) fn report(diagnosis: &Diagnosis, as_markdown: bool, printer: &Printer) -> Exit {
    if printer.wants_json() {
        printer.json(chain::json(diagnosis));
    } else if as_markdown {
        let tree = anstream::adapter::strip_str(&chain::tree(diagnosis)).to_string();
        let found = diagnosis.causes.iter().map(|it| (&it.finding, it.symptoms.iter().map(|it| &it.finding).collect()));
        printer.file(markdown::page(&format!("````\n{}````", tree.replace("````", "'")), found));
    } else {
        printer.text(chain::text(diagnosis));
    }
    Exit::judging(&diagnosis.findings())
}
