//! `doctor`.

mod files;
mod host;
mod live;
mod markdown;
mod print;

use std::path::Path;

use ichor_doctor::files::{Versions, examine_for};
use ichor_kubevirt::io::examine::Guest;
use ichor_spec::Need;

pub(super) use self::live::without_waived;
use super::{block_on, capi};
use crate::args::Doctor;
use crate::printer::Printer;
use crate::project::{Project, environment_without_commands};
use crate::{Exit, Failure};

pub(super) fn run(options: &Doctor, spec: Option<&Path>, printer: &Printer) -> Result<Exit, Failure> {
    let diagnosis = match (&options.cluster, &options.vm, &options.talosconfig) {
        _ if !options.files.is_empty() => return of_files(options, printer),
        (Some(name), ..) => block_on(host::examine(Guest::Cluster(name), name, options))??,
        (_, Some(name), _) => block_on(host::examine(Guest::Vm(name), name, options))??,
        (.., Some(path)) => block_on(live::of_talosconfig(path))??,
        _ => {
            // If the machines cannot be listed, the examination says why.
            let load = || Project::load_needed_in(environment_without_commands(), spec, Need::Access, printer);
            let project = capi::with_machines(load()?).or_else(|_| load())?;
            block_on(live::of_spec(project))??
        }
    };
    Ok(live::report(&diagnosis, options.markdown, printer))
}

fn of_files(options: &Doctor, printer: &Printer) -> Result<Exit, Failure> {
    let (files, unread) = files::read(&options.files)?;
    let variable = |name: &str| {
        let given = options.variables.iter().rfind(|(own, _)| own == name);
        given.map(|(_, value)| value.clone()).or_else(|| std::env::var(name).ok())
    };
    let versions = Versions { talos: options.talos_version.clone(), kubernetes: options.kubernetes_version.clone() };
    let mut report = examine_for(&files, &variable, &versions, &crate::providers::vm_dump_readers());
    unread.into_iter().for_each(|finding| report.add_unread(finding));
    Ok(print::report(&report, options.markdown, printer))
}
