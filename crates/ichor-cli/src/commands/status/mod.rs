//! `status`.

mod expiry;
mod overview;
mod screen;
mod watch;

use ichor_engine::Access;
use ichor_planner::Request;
use ichor_yaml::{Findings, Severity};
use overview::{NodeView, Overview};
use serde_json::{Value, json};

use crate::args::Status;
use crate::live::Live;
use crate::printer::Printer;
use crate::rules::BAD_ARGUMENT;
use crate::show::{BOLD, printable, table};
use crate::viewer::Viewer;
use crate::{Exit, Failure, rotation_file};

/// Where the state of the cluster comes from.
struct Source {
    viewer: Viewer,
    access: Access,
    /// Only an administrator can read the configs and the Kubernetes API.
    live: Option<Live>,
    request: Request,
    /// The nodes that `--node` names, where there is no spec to check them against.
    names: Vec<String>,
    warnings: Findings,
}

impl Source {
    async fn open(mut viewer: Viewer, options: &Status) -> Result<Self, Failure> {
        let (mut request, mut warnings, mut live) = (Request::default(), Findings::new(), None);
        match viewer.project() {
            Some(project) => request.only = project.select(&options.selection)?,
            None if options.selection.pools.is_empty() => {}
            None => {
                return Err(BAD_ARGUMENT
                    .finding("only a spec has pools")
                    .help("pass it with `-f`, or use `--node`")
                    .into());
            }
        }
        let names = if viewer.project().is_none() { options.selection.nodes.clone() } else { Vec::new() };
        let access = match &mut viewer {
            Viewer::Admin(project) => {
                warnings.extend(ichor_engine::gather_manifests(&mut project.cluster).await);
                warnings.extend(project.partial.iter().flat_map(|partial| partial.errors.clone()));
                warnings.extend(rotation_file::unfinished(&project.cluster));
                let opened = live.insert(Live::of(project).await?);
                warnings.extend(expiry::of_authorities(opened.desired.secrets()));
                opened.watcher.access()
            }
            Viewer::Limited(talosconfig, _) => {
                warnings.extend(expiry::of_talosconfig(&talosconfig.certificate));
                viewer.access().await?
            }
        };
        let warnings = warnings.into_iter().map(|finding| finding.with_severity(Severity::Warning)).collect();
        Ok(Self { viewer, access, live, request, names, warnings })
    }

    async fn overview(&self) -> Result<Overview, Failure> {
        let mut overview = match (&self.live, self.viewer.project()) {
            (Some(live), Some(project)) => Overview::of_cluster(project, live, &self.request).await,
            _ => {
                let mut overview = Overview::of_evidence(&self.viewer, &self.viewer.examine(&self.access).await?);
                self.select(&mut overview)?;
                overview
            }
        };
        overview.findings.extend(self.warnings.iter().cloned());
        Ok(overview)
    }

    fn select(&self, overview: &mut Overview) -> Result<(), Failure> {
        if let Some(name) = self.names.iter().find(|name| overview.nodes.iter().all(|node| node.name != **name)) {
            let finding = BAD_ARGUMENT.finding(format!("the cluster has no node named {name:?}"));
            return Err(finding.help("leave out `--node` to see them all").into());
        }
        let selected = self.request.only.iter().flatten().map(|name| name.as_str());
        let names: Vec<&str> = selected.chain(self.names.iter().map(String::as_str)).collect();
        overview.nodes.retain(|node| names.is_empty() || names.contains(&node.name.as_str()));
        Ok(())
    }
}

pub(super) async fn run(viewer: Viewer, options: &Status, printer: &Printer) -> Result<Exit, Failure> {
    if options.watch {
        watch::require_terminal()?;
        return watch::run(&Source::open(viewer, options).await?).await;
    }
    let overview = Source::open(viewer, options).await?.overview().await?;
    printer.text(format_args!("{BOLD}{}{BOLD:#}: {}\n", printable(&overview.cluster), printable(&overview.api_line())));
    if let Some(activity) = overview.activity() {
        printer.text(format_args!("{}\n", printable(&activity)));
    }
    let header = ["NODE", "ROLE", "ADDRESS", "STATE", "TALOS", "ETCD", "KUBERNETES", "CONFIG", "NOTE"];
    printer.text(format_args!(
        "\n{}{}",
        table(header, overview.nodes.iter().map(NodeView::cells)),
        overview.addons.text
    ));

    let nodes: Value = overview.nodes.iter().map(NodeView::json).collect();
    printer.conclude(
        json!({
            "cluster": overview.cluster,
            "endpoint": overview.endpoint,
            "api": overview.api_state(),
            "healthy": overview.is_healthy(),
            "changedBy": overview.changed_by,
            "nodes": nodes,
            "addons": overview.addons.json,
        }),
        &overview.findings,
    );
    Ok(match Exit::judging(&overview.findings) {
        Exit::Success if options.exit_code && overview.is_healthy() != Some(true) => Exit::ChangesPending,
        exit => exit,
    })
}
