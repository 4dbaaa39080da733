//! The file that holds the new secrets while a rotation is unfinished. It is a whole bundle, beside the current one.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ichor_engine::{Access, Overwrite, StagedFile, StateFolder, cannot_write};
use ichor_spec::{Cluster, SecretsSource};
use ichor_talos_config::{Rotation, Secrets};
use ichor_yaml::{Diagnostic, Indent, Source};

use crate::Failure;
use crate::printer::Printer;
use crate::project::Project;
use crate::rules::{CANNOT_ROTATE, ROTATION_UNFINISHED};

/// The secrets file, with symbolic links followed so that they stay links.
fn bundle_path(cluster: &Cluster) -> Option<PathBuf> {
    let path = cluster.secrets.file()?;
    Some(if path.is_symlink() { path.canonicalize().ok()? } else { path.to_owned() })
}

/// `secrets.sops.yaml` becomes `secrets.next.sops.yaml`, which most rules in a `.sops.yaml` still match.
fn next_path(bundle: &Path) -> PathBuf {
    let name = bundle.file_name().unwrap_or_default().to_string_lossy();
    let dot = name.char_indices().skip(1).find(|(_, character)| *character == '.');
    let (stem, rest) = name.split_at(dot.map_or(name.len(), |(index, _)| index));
    bundle.with_file_name(format!("{stem}.next{rest}"))
}

fn existing(cluster: &Cluster) -> Option<PathBuf> {
    Some(next_path(&bundle_path(cluster)?)).filter(|path| path.symlink_metadata().is_ok())
}

/// The error for a command that would render the old secrets, if a rotation is unfinished.
pub(crate) fn unfinished(cluster: &Cluster) -> Option<Diagnostic> {
    let path = existing(cluster)?;
    let finding = ROTATION_UNFINISHED.finding(format!("a rotation to the secrets in {} is unfinished", path.display()));
    Some(finding.help("finish it with `ichor rotate`"))
}

pub(crate) fn read(project: &Project, old: &Secrets) -> Result<Option<Arc<Rotation>>, Failure> {
    let Some(path) = existing(&project.cluster) else { return Ok(None) };
    let mut with_next = project.cluster.clone();
    with_next.secrets = SecretsSource::File(path.clone());
    let rotation = Rotation::between(old.clone(), with_next.load_secrets(&project.environment).map_err(Failure)?);
    if !rotation.is_of_one_cluster() {
        let finding = CANNOT_ROTATE.finding(format!("{} has the secrets of another cluster", path.display()));
        return Err(finding.help("rename it: `ichor rotate` keeps this cluster's new secrets under that name").into());
    }
    if !rotation.leads_forward() {
        let message = format!("{} was not made from the secrets in {}", path.display(), project.cluster.secrets);
        let help = "if it is left over from a rotation that was finished elsewhere, delete it; if the secrets file is the \
                    older of the two, update your checkout";
        return Err(CANNOT_ROTATE.finding(message).help(help).into());
    }
    Ok(Some(Arc::new(rotation)))
}

/// Administrator access that also works in the middle of a rotation.
pub(crate) async fn access(project: &Project, secrets: &Secrets) -> Result<Access, Failure> {
    let (cluster, driver) = (&project.cluster, crate::providers::driver(&project.cluster));
    Ok(match read(project, secrets)? {
        Some(rotation) => Access::during(driver, cluster, rotation).await?,
        None => Access::new(driver, cluster, secrets).await?,
    })
}

/// The bundle to issue kubeconfigs and talosconfigs from. In the middle of a rotation, they trust both CAs.
pub(crate) fn issuer(project: &Project, secrets: Secrets) -> Result<Secrets, Failure> {
    let Some(rotation) = read(project, &secrets)? else { return Ok(secrets) };
    let record = StateFolder::of(&project.cluster).record();
    Ok(rotation.issuer(|authority| record.issues_from_new(authority)))
}

/// Writes the new secrets, encrypted even if the current ones are not, and proves that they can be read again.
pub(crate) fn save(project: &Project, rotation: &Rotation, printer: &Printer) -> Result<(), Failure> {
    let Some(bundle) = bundle_path(&project.cluster) else { return Ok(()) };
    let (path, keys) = (next_path(&bundle), project.environment.keys());
    let encrypted = ichor_sops::encrypt_like(&rotation.new_secrets().to_yaml(), &bundle, keys)?;
    if let Some(key) = encrypted.new_key {
        printer.alert(format_args!("Created an age key in {}\nKeep it until the rotation is done.", key.display()));
    }
    let source = Source::new(path.display().to_string(), &encrypted.text);
    ichor_sops::open(&source, &ichor_sops::Keys::discover())?;
    ichor_engine::write_private(&path, &encrypted.text, Overwrite::Never)?;
    // A node must never have a key that a power cut could take from this disk.
    sync_folder(&path)?;
    printer.note(format_args!("Saved the new secrets in {} (encrypted)", path.display()));
    Ok(())
}

/// Makes the new secrets the current ones. An encrypted secrets file stays encrypted, and a plain one stays plain.
pub(crate) fn commit(project: &Project, rotation: &Rotation) -> Result<(), Diagnostic> {
    let Some(bundle) = bundle_path(&project.cluster) else { return Ok(()) };
    let text = if ichor_sops::is_encrypted(&ichor_yaml::parse(&Source::read_sensitive(&bundle)?)?) {
        Source::read_sensitive(&next_path(&bundle))?.text().to_owned()
    } else if bundle.extension().is_some_and(|extension| extension == "json") {
        format!("{:#}\n", rotation.new_secrets().to_yaml().to_json())
    } else {
        ichor_yaml::emit([&rotation.new_secrets().to_yaml()], Indent::Four)
    };
    StagedFile::replacing(&bundle, &text)?.commit()?;
    sync_folder(&bundle)?;
    remove(&project.cluster)
}

pub(crate) fn remove(cluster: &Cluster) -> Result<(), Diagnostic> {
    existing(cluster).map_or(Ok(()), |path| fs::remove_file(&path).map_err(|error| cannot_write(&path, &error)))
}

fn sync_folder(file: &Path) -> Result<(), Diagnostic> {
    let folder = Path::new(".").join(file.parent().unwrap_or(file));
    fs::File::open(&folder).and_then(|folder| folder.sync_all()).map_err(|error| cannot_write(file, &error))
}
