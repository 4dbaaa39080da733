//! Which snapshots in a folder or a bucket are this cluster's, and which of those `keep` deletes.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::PathBuf;

use ichor_engine::{Bucket, cannot_write};
use ichor_sops::Label;
use ichor_yaml::Diagnostic;

const TIME: &str = "%Y%m%dT%H%M%S%.3fZ";
const SUFFIX: &str = ".snapshot.age";

/// Names sort by age.
pub(in crate::commands) fn new_name(cluster: &str) -> String {
    format!("{}-{}{SUFFIX}", in_name(cluster), jiff::Timestamp::now().strftime(TIME))
}

/// Without a spec, the cluster is named by a talosconfig's context, which can be any text.
fn in_name(cluster: &str) -> String {
    cluster.replace(|character: char| !character.is_ascii_alphanumeric() && !"-_.".contains(character), "_")
}

pub(super) struct Owner {
    pub(super) cluster: String,
    /// See [`ichor_engine::owner_mark`].
    pub(super) marks: Vec<String>,
}

impl Owner {
    fn has_named(&self, name: &str) -> bool {
        let time = name.strip_prefix(&format!("{}-", in_name(&self.cluster))).and_then(|it| it.strip_suffix(SUFFIX));
        time.is_some_and(|time| jiff::civil::DateTime::strptime(TIME, time).is_ok())
    }

    /// Two clusters may have one name, so a snapshot without a mark is nobody's.
    fn owns(&self, label: Option<Label>) -> bool {
        label.is_some_and(|it| it.name == self.cluster && it.owner.is_some_and(|mark| self.marks.contains(&mark)))
    }
}

/// A place that holds snapshots.
pub(super) enum Shelf<'a> {
    Folder(PathBuf),
    Prefix(&'a Bucket, &'a str),
}

impl Shelf<'_> {
    /// Deletes the owner's snapshots that are older than `newest`, until `keep` are left with it. Returns their names.
    pub(super) async fn prune(&self, owner: &Owner, newest: &str, keep: usize) -> Result<Vec<String>, Diagnostic> {
        let (mut kept, mut deleted) = (1, Vec::new());
        for name in self.names(owner).await?.into_iter().filter(|name| name.as_str() < newest) {
            if !owner.owns(self.label(&name).await) {
                continue;
            }
            if kept < keep {
                kept += 1;
                continue;
            }
            match self {
                Self::Folder(folder) => fs::remove_file(folder.join(&name)).map_err(|it| cannot_write(folder, &it))?,
                Self::Prefix(bucket, prefix) => bucket.delete(&format!("{prefix}/{name}")).await?,
            }
            deleted.push(name);
        }
        Ok(deleted)
    }

    pub(super) async fn newest(&self, owner: &Owner) -> Result<Option<String>, Diagnostic> {
        for name in self.names(owner).await? {
            // An older snapshot is never chosen because the newest could not be read. The restore checks that one.
            let label = self.label(&name).await;
            if label.as_ref().is_none_or(|label| label.owner.is_none()) || owner.owns(label) {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    /// The names that `backup` could have given to the owner's snapshots, newest first.
    async fn names(&self, owner: &Owner) -> Result<Vec<String>, Diagnostic> {
        let mut names: Vec<String> = match self {
            Self::Folder(folder) => {
                let entries = fs::read_dir(folder).map_err(|error| cannot_write(folder, &error))?;
                entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect()
            }
            Self::Prefix(bucket, prefix) => bucket
                .list(prefix)
                .await?
                .iter()
                .filter_map(|path| path.rsplit('/').next())
                .map(str::to_owned)
                .collect(),
        };
        names.retain(|name| owner.has_named(name));
        names.sort_by(|one, other| other.cmp(one));
        Ok(names)
    }

    async fn label(&self, name: &str) -> Option<Label> {
        match self {
            Self::Folder(folder) => ichor_sops::label_of(BufReader::new(File::open(folder.join(name)).ok()?)),
            Self::Prefix(bucket, prefix) => bucket.label(&format!("{prefix}/{name}")).await,
        }
    }
}
