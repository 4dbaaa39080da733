//! `render`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use ichor_engine::{Overwrite, cannot_write, create_private_folder, write_private};
use ichor_spec::{Bindings, Cluster, Unbound};
use ichor_talos_config::{Secrets, TalosRole};
use ichor_yaml::{Diagnostic, Findings, Source};
use serde_json::json;

use crate::credentials::Client;
use crate::output::{Outputs, documents_in};
use crate::printer::Printer;
use crate::project::Project;
use crate::rules::{BAD_ARGUMENT, LEFT_BEHIND, LEFT_UNBOUND};
use crate::show::{self, counted};
use crate::{Exit, Failure};

const TALOSCONFIG: &str = "talosconfig";

/// A path under the output folder, and its text.
type File = (PathBuf, String);

pub(super) const IN_THE_WAY: &str = "give `-o` another folder, or replace it with `--force`";

pub(super) fn run(
    mut project: Project,
    output: Option<PathBuf>,
    force: bool,
    printer: &Printer,
) -> Result<Exit, Failure> {
    let secrets = project.secrets()?;
    let root = output.unwrap_or_else(|| project.cluster.dir.join("rendered"));
    let manifests = super::capi::manifests(&mut project, &secrets, &root)?;
    let (cluster, mut found) = (&project.cluster, project.warnings.clone());
    let private = private_files(cluster, &secrets, &mut found)?;

    // Only the talosconfig proves which cluster a folder was rendered for, so it vouches for the files beside it.
    let is_our_talosconfig = |file: &Path| Client::Talos(TalosRole::Admin).wrote(file, cluster, &secrets);
    let is_our_folder = is_our_talosconfig(&root.join(TALOSCONFIG));
    let (mut outputs, mut files) = (Outputs::new(&project, force, IN_THE_WAY), Vec::new());
    for (name, text) in &private {
        let path = root.join(name);
        let is_in_private_folder = path.parent().is_some_and(|folder| ignores(folder, &["*"]));
        let is_ours = |file: &Path| {
            if name == Path::new(TALOSCONFIG) {
                return is_our_folder;
            }
            // The target of a symbolic link is outside the folder.
            is_in_private_folder && file == path && (is_our_folder || has_our_ca(file, &secrets))
        };
        outputs.add(&path, text.clone(), is_ours)?;
        files.push(path.display().to_string());
    }
    files.extend(super::capi::add(&mut outputs, &root, &manifests, &cluster.name)?);
    prepare(&root, &private, !manifests.is_empty())?;
    outputs.write(Overwrite::Quickly)?;
    found.extend(left_behind(&root, &files));
    printer.conclude(json!({"files": files}), &found);
    printer.note(format_args!("Wrote {} to {}", counted(cluster.nodes.len(), "machine config"), root.display()));
    Ok(Exit::Success)
}

/// The files that may hold unencrypted secrets.
fn private_files(cluster: &Cluster, secrets: &Secrets, found: &mut Findings) -> Result<Vec<File>, Failure> {
    let mut files = Vec::new();
    let mut add = |name: String, text: String| files.push((PathBuf::from(name), text));
    let mut unbound: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for node in &cluster.nodes {
        let rendered = cluster.render(node, secrets, &Bindings::default());
        add(format!("nodes/{}.yaml", node.name), rendered.config.to_yaml());
        for missing in rendered.unbound {
            let key = if missing == Unbound::InstallDisk { "installDisk" } else { "link" };
            unbound.entry(key).or_default().push(node.name.as_str());
        }
    }
    found.extend(unbound.into_iter().map(|(key, nodes)| left_unbound(key, &nodes)));
    add(TALOSCONFIG.to_owned(), Client::Talos(TalosRole::Admin).issue_for_a_year(cluster, secrets)?);

    let images = cluster.nodes.iter().map(|node| &node.image);
    let schematics: BTreeMap<_, _> =
        images.filter_map(|it| it.schematic_id.as_ref().zip(it.schematic.as_ref())).collect();
    for (id, schematic) in schematics {
        add(format!("schematics/{id}.yaml"), schematic.canonical());
    }
    for chart in cluster.addons.iter().filter_map(|addon| addon.chart()) {
        add(format!("addons/{}.values.yaml", chart.release), show::addons::values(chart));
    }
    for (name, text) in crate::providers::objects(cluster, secrets) {
        add(format!("provider/{name}"), text);
    }
    Ok(files)
}

/// Whether the file is a machine config of this cluster.
fn has_our_ca(file: &Path, secrets: &Secrets) -> bool {
    let bundle = secrets.to_yaml();
    let Some(ours) = bundle.str_at("certs.os.crt") else { return false };
    documents_in(file).iter().any(|document| document.str_at("machine.ca.crt") == Some(ours))
}

fn ignores(folder: &Path, wanted: &[&str]) -> bool {
    let list = Source::read(&folder.join(".gitignore"));
    list.is_ok_and(|list| list.text().lines().any(|line| wanted.contains(&line.trim())))
}

/// An empty file, as a full disk may have left, counts as none.
fn has_content(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.is_dir() || metadata.len() > 0)
}

/// Creates the folders for `files`, ignored by git. It changes nothing if that would hide the user's files, or if one
/// of ours could be committed.
fn prepare(root: &Path, files: &[File], has_public_files: bool) -> Result<(), Diagnostic> {
    let is_used = |folder: &Path| {
        let mut entries = folder.read_dir().into_iter().flatten().flatten();
        entries.any(|entry| entry.file_name() != ".gitignore" || has_content(&entry.path()))
    };
    let folders: BTreeSet<&Path> = files.iter().filter_map(|(name, _)| name.parent()).collect();
    let folders: Vec<_> = folders.into_iter().filter(|it| *it != Path::new("")).map(|it| root.join(it)).collect();
    let ignore = root.join(".gitignore");

    let is_hidden = ignores(root, &["*", "/talosconfig", TALOSCONFIG]);
    if let Some(folder) = folders.iter().find(|folder| is_used(folder) && !ignores(folder, &["*"])) {
        let finding =
            BAD_ARGUMENT.finding(format!("{} already exists, and was not created by `ichor render`", folder.display()));
        return Err(finding.help("give `-o` another folder, or move that one away"));
    }
    if !is_hidden && has_content(&ignore) {
        let finding = BAD_ARGUMENT.finding(format!("{} would let git commit the talosconfig", ignore.display()));
        return Err(finding.help("add the line `/talosconfig` to it, or give `-o` another folder"));
    }

    // A folder that has other files in it must not be ignored by git as a whole.
    if !is_hidden && (is_used(root) || has_public_files) {
        fs::create_dir_all(root).map_err(|error| cannot_write(root, &error))?;
        write_private(&ignore, "/talosconfig\n", Overwrite::Durably)?;
    }
    if has_public_files {
        super::capi::create_folder(root)?;
    }
    create_private_folder(root)?;
    folders.iter().try_for_each(|folder| create_private_folder(folder))
}

/// Reports other files beside the `written` ones in the folders under `root`. They may be the user's, so they are kept.
fn left_behind(root: &Path, written: &[String]) -> Option<Diagnostic> {
    let written: BTreeSet<&Path> = written.iter().map(Path::new).collect();
    let folders: BTreeSet<&Path> = written.iter().filter_map(|file| file.parent()).filter(|it| *it != root).collect();
    let entries = folders.into_iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
    let shown = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let others: BTreeSet<PathBuf> = shown.map(|it| it.path()).filter(|it| !written.contains(it.as_path())).collect();
    let names: Vec<&str> = others.iter().filter_map(|path| path.strip_prefix(root).ok()?.to_str()).collect();
    let finding = LEFT_BEHIND.finding(format!(
        "{} also contains {}, which this spec does not generate",
        root.display(),
        some_of(&names)
    ));
    (!names.is_empty()).then(|| finding.help("delete what is no longer wanted before you apply the whole folder"))
}

fn some_of(names: &[&str]) -> String {
    const MOST_NAMED: usize = 5;
    match names.split_at_checked(MOST_NAMED) {
        Some((named, rest @ [_, ..])) => format!("{} and {} more", named.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

fn left_unbound(key: &str, nodes: &[&str]) -> Diagnostic {
    let names = some_of(nodes);
    let meanwhile = if key == "link" { "select the machine's only physical link" } else { "select no disk" };
    LEFT_UNBOUND
        .finding(format!("the `{key}` of {names} is chosen only by `ichor up`, so these files {meanwhile}"))
        .help(format!("to apply the files by hand, set `{key}` in the spec"))
}
