//! What commands do differently where Cluster API owns the machines.

use std::fs;
use std::path::{Path, PathBuf};

use ichor_capi::config::{Blueprint, Choices, Files, carried_manifests};
use ichor_engine::{Overwrite, cannot_write};
use ichor_kubevirt::config::{CLUSTER_LABEL, to_yaml};
use ichor_planner::provider::Controllers;
use ichor_spec::{Cluster, NodeSpec};
use ichor_talos_config::Secrets;
use ichor_yaml::{Diagnostic, Node, Source};
use serde_json::json;

use super::render::IN_THE_WAY;
use crate::output::{Outputs, documents_in};
use crate::printer::Printer;
use crate::project::Project;
use crate::rules::SECRET_LEFT_OUT;
use crate::{Exit, Failure};

const SECRET_FILE: &str = "secrets.sops.yaml";

/// Replaces the spec's nodes with the existing machines, since the controllers do not use the spec's node names.
pub(crate) fn with_machines(project: Project) -> Result<Project, Failure> {
    resolve(project, |controllers, cluster| controllers.resolve_nodes(cluster))
}

/// The same, without placeholders for the machines that a pool lacks, so that nothing waits for those.
pub(crate) fn with_only_machines(project: Project) -> Result<Project, Failure> {
    resolve(project, |controllers, cluster| {
        let mut resolved = controllers.resolve_nodes(cluster);
        let exists = |node: &NodeSpec| controllers.has_machine(node.name.as_str());
        if resolved.control_planes().any(exists) {
            resolved.nodes.retain(exists);
        }
        resolved
    })
}

fn resolve(mut project: Project, nodes: impl Fn(&dyn Controllers, &Cluster) -> Cluster) -> Result<Project, Failure> {
    let cluster = &project.cluster;
    if cluster.provider.is_delegated()
        && let Some(state) = super::block_on(crate::providers::driver(cluster).inventory())??.state
        && let Some(controllers) = state.controllers()
    {
        project.cluster = nodes(controllers, cluster);
    }
    Ok(project)
}

/// Like [`with_machines`], but only where a talosconfig needs the addresses. A tunnel finds the machines itself.
pub(super) fn with_addresses(project: Project) -> Result<Project, Failure> {
    if project.cluster.provider.is_on_pod_network() { Ok(project) } else { with_machines(project) }
}

/// `render --template`.
pub(super) fn template(
    mut project: Project,
    output: Option<PathBuf>,
    force: bool,
    printer: &Printer,
) -> Result<Exit, Failure> {
    let root = output.unwrap_or_else(|| project.cluster.dir.join("rendered"));
    let environment = std::mem::take(&mut project.environment);
    let (files, found) = ichor_capi::config::template(&project.path, environment).map_err(Failure)?;
    let mut outputs = Outputs::new(&project, force, IN_THE_WAY);
    let paths = add(&mut outputs, &root, &files, "${CLUSTER_NAME}")?;
    create_folder(&root)?;
    outputs.write(Overwrite::Quickly)?;
    printer.conclude(json!({"files": paths}), &[project.warnings, found].concat());
    printer.note(format_args!("Wrote {}", paths.join(" and ")));
    paths
        .iter()
        .take(1)
        .for_each(|it| printer.note(format_args!("Next: clusterctl generate cluster NAME --from {it}")));
    Ok(Exit::Success)
}

/// The files for GitOps, or none with another provider. Whatever they lack is added to the project's warnings.
pub(super) fn manifests(project: &mut Project, secrets: &Secrets, root: &Path) -> Result<Files, Failure> {
    let cluster = &project.cluster;
    let Some(secret) = Blueprint::secret(cluster, secrets) else { return Ok(Files::new()) };
    let (carried, mut found) = carried_manifests(cluster);
    if found.iter().any(Diagnostic::is_error) {
        return Err(Failure(found));
    }
    let blueprint = Blueprint::of(cluster, &Choices { carried, ..Choices::offline(cluster) });
    let parts = blueprint.iter().flat_map(|blueprint| blueprint.files(["capi.yaml", "infra-cluster.yaml"]));
    let mut files: Files = parts.map(|(name, objects)| (name, to_yaml(&objects))).collect();

    let is_encrypted = |path: &Path| {
        Source::read(path).and_then(|it| ichor_yaml::parse(&it)).is_ok_and(|it| ichor_sops::is_encrypted(&it))
    };
    if cluster.secrets.file().is_none_or(is_encrypted) {
        let (path, keys) = (root.join("provider").join(SECRET_FILE), project.environment.keys());
        let secret = ichor_yaml::parse_str(SECRET_FILE, &to_yaml(&[secret]))?;
        // Encrypting the Secret again would give different ciphertext, and so a commit that changes nothing.
        let is_kept = is_encrypted(&path) && ichor_sops::read(&path, keys).is_ok_and(|it| it == [secret.clone()]);
        match fs::read_to_string(&path).ok().filter(|_| is_kept) {
            Some(text) => files.push((SECRET_FILE, text)),
            None => {
                let encrypted = ichor_sops::encrypt_secret(&secret, &path, keys)?;
                found.extend(encrypted.findings);
                files.push((SECRET_FILE, encrypted.text));
            }
        }
    } else {
        let (bundle, name) = (&cluster.secrets, secret.name());
        let namespace = secret.text("/metadata/namespace").unwrap_or_default();
        let finding = SECRET_LEFT_OUT.finding(format!("{bundle} is not encrypted, so the Secret {name} is left out"));
        found.push(finding.help(format!(
            "encrypt it with sops; or, before you apply the manifests, run `kubectl create secret generic -n \
             {namespace} {name} --from-file=bundle={bundle}`"
        )));
    }
    project.warnings.extend(found);
    Ok(files)
}

/// Returns each file's path. An existing file is ours if all its objects have ichor's label for `cluster`.
pub(super) fn add(
    outputs: &mut Outputs<'_>,
    root: &Path,
    files: &Files,
    cluster: &str,
) -> Result<Vec<String>, Diagnostic> {
    let is_ours = |file: &Path| {
        let objects = documents_in(file);
        let has_label = |object: &Node| {
            let label = object.at("metadata.labels").and_then(|labels| labels.get(CLUSTER_LABEL));
            label.is_some_and(|label| label.spelling() == cluster)
        };
        !objects.is_empty() && objects.iter().all(has_label)
    };
    let mut paths = Vec::new();
    for (name, text) in files {
        let path = root.join("provider").join(name);
        outputs.add(&path, text.clone(), is_ours)?;
        paths.push(path.display().to_string());
    }
    Ok(paths)
}

/// The files are meant to be committed, so their folder gets no `.gitignore`.
pub(super) fn create_folder(root: &Path) -> Result<(), Diagnostic> {
    let folder = root.join("provider");
    fs::create_dir_all(&folder).map_err(|error| cannot_write(&folder, &error))
}
