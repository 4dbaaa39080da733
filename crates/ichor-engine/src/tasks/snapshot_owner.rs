//! Which cluster a snapshot is from. One person's age key decrypts the snapshots of all their clusters.
//!
//! The label in the file's header has the cluster's name. The data has the Kubernetes CA, which the control plane
//! publishes in ConfigMaps, so a file from talosctl or from `age -d` can be checked too.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use ichor_log::describe;
use ichor_sops::Keys;
use ichor_spec::Cluster;
use ichor_talos_config::Secrets;
use ichor_yaml::Diagnostic;
use memchr::memmem;

use crate::rules::{FOREIGN_SNAPSHOT, SNAPSHOT_UNPROVEN, SNAPSHOT_UNUSABLE};

/// The ConfigMaps in which kube-apiserver and the controller manager publish the CA. etcd stores them unencrypted.
const PUBLISHED_IN: [&str; 2] = ["extension-apiserver-authentication", "kube-root-ca.crt"];
const PIECE: u64 = 1 << 20;
/// The length of a whole line of PEM, and so of the longest text that is searched for.
const PEM_LINE: usize = 64;

#[derive(Debug, PartialEq, Eq)]
enum Authority {
    Ours,
    Other,
    Absent,
}

/// Fails for another cluster's snapshot. Returns a warning for one that ichor took and that holds no Kubernetes CA.
pub fn check_snapshot_owner(
    cluster: &Cluster,
    secrets: &Secrets,
    path: &Path,
) -> Result<Option<Diagnostic>, Diagnostic> {
    if cluster.waived(FOREIGN_SNAPSHOT.code, None) {
        return Ok(None);
    }
    let shown = path.display();
    let foreign = |why: String| {
        FOREIGN_SNAPSHOT.finding(format!("{shown} is not a snapshot of {}: {why}", cluster.name)).help(
            "name a snapshot of this cluster; to restore a cluster under a new name, use its secrets, and add \
             `waive: [foreign-snapshot]`",
        )
    };
    let unreadable = |error: io::Error| {
        SNAPSHOT_UNUSABLE.finding(format!("cannot read {shown}: {}", describe(&error))).help("name another snapshot")
    };
    let open = || File::open(path).map(BufReader::new).map_err(unreadable);
    let label = ichor_sops::label_of(open()?);
    if let Some(name) =
        label.as_ref().map(|label| label.name.as_str()).or(name_in_file_name(path)).filter(|name| *name != cluster.name)
    {
        return Err(foreign(format!("it was taken of the cluster {name:?}")));
    }
    let data = ichor_sops::unseal(open()?, &super::snapshot::configured_recipients(cluster), &Keys::discover())
        .map_err(unreadable)?;
    // A snapshot from before a rotation has a CA that is retired now.
    let authorities = [secrets.kubernetes_ca()].into_iter().chain(&secrets.retired().kubernetes_cas);
    let authorities: Vec<&str> = authorities.map(|authority| authority.text()).collect();
    match find_authority(data, &authorities).map_err(unreadable)? {
        Authority::Ours => Ok(None),
        Authority::Other => Err(foreign(format!("its Kubernetes CA is not the one in {}", cluster.secrets))),
        // Any program's etcd could have written it.
        Authority::Absent if !ichor_sops::is_sealed(open()?).map_err(unreadable)? => {
            Err(foreign("ichor did not take it, and it holds no Kubernetes CA".to_owned()))
        }
        Authority::Absent => Ok(Some(
            SNAPSHOT_UNPROVEN
                .finding(format!("{shown} holds no Kubernetes CA, so it cannot be proved to be {}'s", cluster.name))
                .help("make sure that it is the file that you mean"),
        )),
    }
}

/// A snapshot without a label may still have the name that `backup` gave it: `<cluster>-<time>.snapshot.age`.
fn name_in_file_name(path: &Path) -> Option<&str> {
    let (name, time) = path.file_name()?.to_str()?.strip_suffix("Z.snapshot.age")?.rsplit_once('-')?;
    time.bytes().all(|byte| byte.is_ascii_digit() || byte == b'T' || byte == b'.').then_some(name)
}

/// A certificate ends in its signature, which no other has. Its first lines may be alike in every CA of one tool.
fn signature_in(certificate: &str) -> Option<&str> {
    let first = certificate.split("-----END").next()?;
    first.lines().rfind(|line| line.len() >= PEM_LINE)?.get(..PEM_LINE)
}

fn find_authority(mut data: impl Read, certificates: &[&str]) -> io::Result<Authority> {
    let signatures: Vec<&str> = certificates.iter().copied().filter_map(signature_in).collect();
    if signatures.is_empty() {
        return Ok(Authority::Absent);
    }
    let mut found = Authority::Absent;
    let mut window = Vec::new();
    while data.by_ref().take(PIECE).read_to_end(&mut window)? > 0 {
        if signatures.iter().any(|signature| memmem::find(&window, signature.as_bytes()).is_some()) {
            return Ok(Authority::Ours);
        }
        if PUBLISHED_IN.iter().any(|name| memmem::find(&window, name.as_bytes()).is_some()) {
            found = Authority::Other;
        }
        // The end of this piece may be the start of a match.
        window.drain(..window.len().saturating_sub(PEM_LINE));
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ca_is_found_wherever_the_pieces_end() {
        let certificate = |signature: &str| {
            let (common, signature) = ("A".repeat(PEM_LINE), signature.repeat(PEM_LINE));
            format!("-----BEGIN CERTIFICATE-----\n{common}\n{signature}\nAA==\n-----END CERTIFICATE-----\n")
        };
        let (ours, theirs) = (certificate("b"), certificate("c"));
        for padding in [0, PIECE as usize - 140, PIECE as usize - 5] {
            for (stored, expected) in [
                (format!("kube-root-ca.crt{ours}"), Authority::Ours),
                (format!("kube-root-ca.crt{theirs}"), Authority::Other),
                (theirs.clone(), Authority::Absent),
            ] {
                let data = " ".repeat(padding) + &stored;
                assert_eq!(find_authority(data.as_bytes(), &[&ours]).unwrap(), expected, "after {padding} bytes");
            }
        }
    }
}
