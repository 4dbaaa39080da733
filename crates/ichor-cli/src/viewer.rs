//! How a command that only reads reaches a cluster: with the spec's secrets, or with no more than a talosconfig.

use std::path::Path;
use std::sync::Arc;

use ichor_doctor::live::Evidence;
use ichor_engine::{Access, Direct, Driver, Inspector, Talosconfig};
use ichor_spec::{Cluster, Host, Need};
use ichor_yaml::{Diagnostic, Source};

use crate::args::LimitedAccess;
use crate::commands::capi;
use crate::printer::Printer;
use crate::project::{Project, environment_without_commands};
use crate::{Failure, rotation_file};

pub(crate) enum Viewer {
    Admin(Project),
    /// The spec, if there is one, gives the nodes' names, the way to them, and the backup settings.
    Limited(Box<Talosconfig>, Option<Project>),
}

pub(crate) fn read_talosconfig(source: &Arc<Source>) -> Result<Talosconfig, Diagnostic> {
    source.mark_sensitive();
    let file = ichor_yaml::parse(source)?.into_iter().next().unwrap_or_else(|| ichor_yaml::map! {});
    Talosconfig::read(&file).map_err(|finding| finding.at(&file, ""))
}

impl Viewer {
    pub(crate) fn open(
        spec: Option<&Path>,
        access: &LimitedAccess,
        need: Need,
        printer: &Printer,
    ) -> Result<Self, Failure> {
        let with_machines = if need == Need::Backup { capi::with_only_machines } else { capi::with_machines };
        let Some(path) = &access.talosconfig else {
            return Ok(Self::Admin(with_machines(Project::load_needed(spec, need, printer)?)?));
        };
        let mut talosconfig = read_talosconfig(&Source::read_sensitive(path)?)?;
        let project = match (spec, Project::load_needed_in(environment_without_commands(), spec, need, printer)) {
            (Some(_), loaded) => Some(loaded?),
            // A spec that merely happens to be in this folder may be another cluster's.
            (None, loaded) => loaded.ok().filter(|project| project.cluster.name == cluster_of(&talosconfig)),
        };
        let project = project.map(with_machines).transpose()?;
        // Nodes may have been added or moved since the talosconfig was issued.
        if let Some(Project { cluster, .. }) = &project {
            talosconfig.endpoints =
                cluster.control_planes().map(|it| (it.address.clone(), ichor_talos_api::PORT)).collect();
            talosconfig.nodes = cluster.nodes.iter().map(|node| node.address.clone()).collect();
        }
        Ok(Self::Limited(Box::new(talosconfig), project))
    }

    pub(crate) fn project(&self) -> Option<&Project> {
        match self {
            Self::Admin(project) => Some(project),
            Self::Limited(_, project) => project.as_ref(),
        }
    }

    pub(crate) fn cluster(&self) -> Option<&Cluster> {
        self.project().map(|project| &project.cluster)
    }

    pub(crate) fn cluster_name(&self) -> &str {
        match self {
            Self::Admin(project) | Self::Limited(_, Some(project)) => &project.cluster.name,
            Self::Limited(talosconfig, None) => cluster_of(talosconfig),
        }
    }

    fn driver(&self) -> Arc<dyn Driver> {
        self.cluster().map_or_else(|| Arc::new(Direct::default()) as Arc<dyn Driver>, crate::providers::driver)
    }

    pub(crate) async fn access(&self) -> Result<Access, Failure> {
        match self {
            Self::Admin(project) if !project.has_secrets() => Ok(Access::anonymous(self.driver())),
            Self::Admin(project) => rotation_file::access(project, &project.secrets()?).await,
            Self::Limited(talosconfig, _) => Ok(Access::with_talosconfig(self.driver(), talosconfig, self.cluster())),
        }
    }

    /// One look at every node.
    pub(crate) async fn examine(&self, access: &Access) -> Result<Evidence, Diagnostic> {
        let talosconfig = match self {
            Self::Admin(project) => return Ok(ichor_engine::examine(access, &project.cluster).await.0),
            Self::Limited(talosconfig, _) => talosconfig,
        };
        let mut evidence = ichor_engine::examine_with_talosconfig(access.driver(), talosconfig).await?;
        for node in &mut evidence.nodes {
            if let Some(spec) = self.cluster().and_then(|it| it.nodes.iter().find(|it| it.address == node.address)) {
                (node.name, node.role) = (spec.name.to_string(), Some(spec.role));
            }
        }
        Ok(evidence)
    }

    pub(crate) async fn inspect(&self, access: &Access, name: &str, address: &Host) -> Result<Inspector, Diagnostic> {
        let relays = match self {
            Self::Limited(talosconfig, None) => &talosconfig.endpoints[..],
            _ => &[],
        };
        Inspector::connect(access, name, address, relays).await
    }
}

/// `talosctl config new` names its context `ROLE@CLUSTER`.
fn cluster_of(talosconfig: &Talosconfig) -> &str {
    talosconfig.context.rsplit_once('@').map_or(&talosconfig.context, |(_, cluster)| cluster)
}
