//! Root causes in manifests, patches and machine configs, and in the objects of a host cluster.
//!
//! `read` sorts what it is given, `model` works out the machines that it describes, `checks` judge that model, and
//! `status` adds what controllers have reported. Objects from files and from an API server take the same way.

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

use std::sync::Arc;

use ichor_yaml::{Node, Rule, Source};

use self::model::Model;
use self::objects::Objects;
use self::read::Inputs;
use self::report::Found;
pub use self::report::{Finding, Link, Report};

ichor_yaml::rules! {
    static RULES;

    NOT_SEEN = Info "host-not-seen" "Part of the host cluster could not be read",
        "The doctor only reads, and carries on without what is forbidden or does not answer. A cause may lie in what \
         it could not see.";
}

/// The rules that only the examination of files and host objects has. It also raises some of `ichor check`'s.
pub fn rules() -> impl Iterator<Item = &'static Rule> {
    [RULES, rules::RULES, read::RULES].into_iter().flatten().copied().chain(checks::rules()).chain(status::rules())
}

/// One file to examine.
#[derive(Clone, Debug)]
pub struct File {
    pub source: Arc<Source>,
    /// It was asked for by name. A file that only lay in a folder may be about something else altogether.
    pub named: bool,
}

impl File {
    pub fn new(source: Arc<Source>, named: bool) -> Self {
        Self { source, named }
    }
}

/// Examines files together. `variable` gives the value of a template's `${NAME}`, if it has one.
pub fn examine(files: &[File], variable: &dyn Fn(&str) -> Option<String>) -> Report {
    let mut found = Found::default();
    let inputs = read::files(files, variable, &mut found);
    judge(&inputs, found)
}

/// What was read from a host cluster's API server.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub objects: Vec<Node>,
    /// The kinds of which every object that the others refer to was asked for, so that one not here does not exist.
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
                .help("to have that examined too, run this as a user who may read it"),
        );
    }
    // Whatever installs a CNI need not be in this cluster.
    judge(&Inputs { objects: Objects::of_host(snapshot), has_addons: true, ..Inputs::default() }, found)
}

fn judge(inputs: &Inputs, mut found: Found) -> Report {
    let model = Model::build(inputs, &mut found);
    checks::all(&model, &mut found);
    status::all(&model, &mut found);
    found.finish(inputs.objects.len(), inputs.loose.len())
}
