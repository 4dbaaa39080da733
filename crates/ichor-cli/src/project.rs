//! The spec that a command works on.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ichor_engine::Overwrite;
use ichor_sops::Keys;
use ichor_spec::{Cluster, Environment, Loaded, Need, NodeName, NodeSpec, Partial};
use ichor_talos_config::{Minor, Secrets};
use ichor_yaml::{Diagnostic, Findings, closest};

use crate::Failure;
use crate::args::Selection;
use crate::printer::Printer;
use crate::rules::{self, BAD_ARGUMENT, CANNOT_RUN, NO_SPEC};
use crate::show::{counted, spinner};

pub(crate) const SPEC_NAME: &str = "cluster.yaml";

/// A spec that has passed `check`, or the part of one that a command needs.
pub(crate) struct Project {
    pub(crate) cluster: Cluster,
    pub(crate) warnings: Findings,
    pub(crate) path: PathBuf,
    pub(crate) environment: Environment,
    /// If set, the cluster's configs and add-ons are not the spec's, and must not be applied or compared.
    pub(crate) partial: Option<Partial>,
}

impl Project {
    pub(crate) fn load(file: Option<&Path>) -> Result<Self, Failure> {
        Self::load_with(file, environment(), ichor_spec::load)
    }

    /// For a command that builds no config. Errors in parts of the spec that it does not need only print a note.
    pub(crate) fn load_needed(file: Option<&Path>, need: Need, printer: &Printer) -> Result<Self, Failure> {
        Self::load_needed_in(environment(), file, need, printer)
    }

    pub(crate) fn load_needed_in(
        environment: Environment,
        file: Option<&Path>,
        need: Need,
        printer: &Printer,
    ) -> Result<Self, Failure> {
        let project =
            Self::load_with(file, environment, |path, environment| ichor_spec::load_needed(path, environment, need))?;
        if let Some(errors) = project.partial.as_ref().map(|partial| &partial.errors)
            && let Some(first) = errors.first().filter(|first| !first.is(&ichor_spec::rules::COMMAND_NOT_RUN))
        {
            printer.note(format_args!(
                "note: skipped configs and add-ons, which this command does not need; `ichor check` shows their {} \
                 ({})",
                counted(errors.len(), "error"),
                first.code()
            ));
        }
        Ok(project)
    }

    pub(crate) fn load_with(
        file: Option<&Path>,
        environment: Environment,
        load: impl FnOnce(&Path, &Environment) -> Loaded,
    ) -> Result<Self, Failure> {
        let path = spec_path(file)?;
        let Loaded { cluster, findings, partial, .. } = load(&path, &environment);
        match cluster {
            Some(cluster) => Ok(Self { cluster, warnings: findings, path, environment, partial }),
            None => Err(Failure(findings)),
        }
    }

    pub(crate) fn has_secrets(&self) -> bool {
        self.cluster.secrets.missing_file().is_none()
    }

    pub(crate) fn secrets(&self) -> Result<Secrets, Failure> {
        self.cluster.load_secrets(&self.environment).map_err(Failure)
    }

    /// The secrets to issue a client's credentials from.
    pub(crate) fn issuer(&self) -> Result<Secrets, Failure> {
        crate::rotation_file::issuer(self, self.secrets()?)
    }

    /// For a command that renders the secrets into configs.
    pub(crate) fn outside_rotation(self) -> Result<Self, Failure> {
        crate::rotation_file::unfinished(&self.cluster).map_or(Ok(self), |finding| Err(finding.into()))
    }

    /// The node that a flag names.
    pub(crate) fn node(&self, name: &str) -> Result<&NodeSpec, Diagnostic> {
        let names = self.cluster.nodes.iter().map(|node| node.name.as_str());
        self.cluster.node(name).ok_or_else(|| unknown("node", name, names.collect()))
    }

    /// `None` stands for all nodes.
    pub(crate) fn select(&self, selection: &Selection) -> Result<Option<BTreeSet<NodeName>>, Diagnostic> {
        let mut selected = BTreeSet::new();
        for name in &selection.nodes {
            selected.insert(self.node(name)?.name.clone());
        }
        for pool in &selection.pools {
            let pools: BTreeSet<&str> = self.cluster.nodes.iter().map(|node| node.pool.as_str()).collect();
            if !pools.contains(pool.as_str()) {
                return Err(unknown("pool", pool, pools));
            }
            selected.extend(self.cluster.nodes.iter().filter(|node| node.pool == *pool).map(|node| node.name.clone()));
        }
        Ok(Some(selected).filter(|selected| !selected.is_empty()))
    }

    pub(crate) fn selected(&self, selection: &Selection) -> Result<Vec<&NodeSpec>, Diagnostic> {
        let only = self.select(selection)?;
        Ok(self
            .cluster
            .nodes
            .iter()
            .filter(|node| only.as_ref().is_none_or(|only| only.contains(&node.name)))
            .collect())
    }
}

/// The spec that `-f` names, or else the nearest one.
pub(crate) fn spec_path(file: Option<&Path>) -> Result<PathBuf, Diagnostic> {
    file.map_or_else(nearest_spec, |file| Ok(in_folder(file)))
}

pub(crate) fn environment() -> Environment {
    environment_without_commands().running_commands(crate::source_command::run)
}

/// For `doctor` and `import`, which may be given anyone's files.
pub(crate) fn environment_without_commands() -> Environment {
    Environment::from_process().with_providers(&crate::providers::IN_SPEC).with_rules(rules::live())
}

fn unknown(what: &str, name: &str, known: BTreeSet<&str>) -> Diagnostic {
    let help = match closest(name, known.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None => "`ichor nodes` lists the nodes and their pools".to_owned(),
    };
    BAD_ARGUMENT.finding(format!("the spec has no {what} named {name:?}")).help(help)
}

fn in_folder(path: &Path) -> PathBuf {
    if path.is_dir() { path.join(SPEC_NAME) } else { path.to_owned() }
}

/// Returns a relative path, which keeps findings short.
fn nearest_spec() -> Result<PathBuf, Diagnostic> {
    let levels = std::env::current_dir().map_or(1, |here| here.ancestors().count());
    let mut candidates = (0..levels).map(|level| std::iter::repeat_n("..", level).collect::<PathBuf>().join(SPEC_NAME));
    candidates.find(|path| path.exists()).ok_or_else(|| {
        NO_SPEC
            .finding(format!("there is no {SPEC_NAME} in this folder or its parents"))
            .help("pass the spec with `-f FILE`, or create one with `ichor init`")
    })
}

/// Generates a cluster's secrets and stores them encrypted. An existing file is never replaced.
pub(crate) fn create_secrets(path: &Path, contract: Minor, printer: &Printer) -> Result<Secrets, Failure> {
    let generated = spinner("Generating the cluster's keys", || Secrets::generate(contract, SystemTime::now()));
    let secrets =
        generated.map_err(|error| CANNOT_RUN.finding(error.to_string()).help("check this machine's clock"))?;
    let encrypted = ichor_sops::encrypt(&secrets.to_yaml(), path, &Keys::discover())?;
    ichor_engine::write_private(path, &encrypted.text, Overwrite::Never)?;
    encrypted.findings.iter().for_each(|finding| printer.note(crate::show::findings::text(finding)));
    printer.note(format_args!("Wrote {} (encrypted; commit it)", path.display()));
    if let Some(key) = encrypted.new_key {
        printer.alert(format_args!(
            "Created an age key in {}\nBack it up now: without it nobody can decrypt the secrets, or manage the \
             cluster.",
            key.display()
        ));
    }
    Ok(secrets)
}
