//! Finds root causes in manifests, patches and machine configs, and in the objects of a host cluster.
//!
//! `read` classifies the input, `model` works out the machines that it describes, `checks` check that model, and
//! `status` adds what controllers have reported. Objects from files and from an API server go through the same steps.

mod checks;
mod field;
mod model;
mod objects;
mod read;
mod report;
mod rules;
mod status;
#[cfg(test)]
mod tests;
mod versions;
mod vm_dump;

use std::sync::Arc;

use ichor_yaml::{Node, Rule, Source};

use self::model::Model;
use self::objects::Objects;
use self::read::Inputs;
use self::report::Found;
pub use self::report::{Finding, Link, Report};
pub use self::versions::{StatedVersion, Versions};
pub use self::vm_dump::{VmDump, VmDumpReader};

ichor_yaml::rules! {
    static RULES;

    NOT_SEEN = Info "host-not-seen" "Part of the host cluster could not be read",
        "The doctor only reads, and skips anything that is forbidden or does not respond. The root cause may be in the \
         part that it could not read.";
}

/// The rules that apply only to files and host objects. The doctor also reports some of `ichor check`'s rules.
pub fn rules() -> impl Iterator<Item = &'static Rule> {
    [RULES, rules::RULES, read::RULES].into_iter().flatten().copied().chain(checks::rules()).chain(status::rules())
}

/// One file to examine.
#[derive(Clone, Debug)]
pub struct File {
    pub source: Arc<Source>,
    /// The user named this file. A file that was only found in a folder may be unrelated.
    pub named: bool,
}

impl File {
    pub fn new(source: Arc<Source>, named: bool) -> Self {
        Self { source, named }
    }
}

/// Examines files together. `variable` gives the value of a template's `${NAME}`, if it has one.
pub fn examine(files: &[File], variable: &dyn Fn(&str) -> Option<String>) -> Report {
    examine_for(files, variable, &Versions::default(), &[])
}

/// Like [`examine`], for these versions instead of those that the files show, and with the providers' formats.
pub fn examine_for(
    files: &[File],
    variable: &dyn Fn(&str) -> Option<String>,
    versions: &Versions,
    readers: &[VmDumpReader],
) -> Report {
    let mut found = Found::default();
    versions.check(&mut found);
    let inputs = Inputs { versions: versions.clone(), ..read::files(files, variable, readers, &mut found) };
    judge(&inputs, found)
}

/// What was read from a host cluster's API server.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub objects: Vec<Node>,
    /// The kinds for which every referenced object was requested, so that an object that is missing here does not
    /// exist.
    pub listed: Vec<String>,
    /// The kinds that were needed, and that the server does not have.
    pub unserved: Vec<String>,
    /// What could not be read, and why.
    pub unseen: Vec<String>,
}

/// Examines the objects of a live host cluster by the same rules as files.
pub fn examine_host(snapshot: &Snapshot) -> Report {
    let mut found = Found::default();
    for what in &snapshot.unseen {
        found.add(
            Link::Input,
            NOT_SEEN
                .finding(format!("not seen: {what}"))
                .help("to check that too, run this as a user who has permission to read it"),
        );
    }
    // Whatever installs a CNI need not be in this cluster.
    judge(&Inputs { objects: Objects::of_host(snapshot), has_addons: true, ..Inputs::default() }, found)
}

fn judge(inputs: &Inputs, mut found: Found) -> Report {
    let model = Model::build(inputs, &mut found);
    checks::all(&model, &mut found);
    status::all(&model, &mut found);
    vm_dump::check(inputs, &mut found);
    found.finish(inputs.objects.len() + inputs.vm_dumps.len(), inputs.loose.len())
}
