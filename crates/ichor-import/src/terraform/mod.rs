//! Terraform: a state file describes a running cluster, and the libvirt module's variables describe a new one like it.

mod addresses;
mod inputs;
mod module;
mod state;

use std::path::PathBuf;

use ichor_yaml::{Diagnostic, Severity, Source};

use crate::model::Project;
use crate::rules::{NOT_CARRIED, SOURCE};
use crate::source::{entries, tidy};
use crate::work::Work;

pub(crate) fn read(work: &mut Work<'_>) -> Result<Project, Diagnostic> {
    let source = &work.request.source;
    if !source.is_dir() {
        work.dir = tidy(source).parent().map(PathBuf::from).unwrap_or_default();
        let file = Source::read(&tidy(source))?;
        return if is_state(&file) {
            state::read(&file, work)
        } else {
            module::read(&inputs::read(&[file], work)?, work)
        };
    }
    work.dir = tidy(source);
    let named = |test: &dyn Fn(&str) -> bool| -> Vec<PathBuf> {
        let paths = entries(source).into_iter().map(|path| tidy(&path));
        paths
            .filter(|path| test(path.file_name().unwrap_or_default().to_string_lossy().trim_end_matches(".json")))
            .collect()
    };
    let state = Source::read(&work.dir.join("terraform.tfstate"))
        .ok()
        .filter(|it| it.text().contains("\"talos_machine_secrets\""));
    if let Some(state) = state {
        let finding = NOT_CARRIED.finding(format!(
            "{} has a cluster, so the spec adopts its nodes, and no variables were read",
            state.name()
        ));
        work.note(
            finding
                .with_severity(Severity::Info)
                .help("for new machines that ichor manages, name the .tfvars file instead"),
        );
        return state::read(&state, work);
    }
    // In Terraform's own order, in which later ones win.
    let mut paths = [named(&|name| name == "terraform.tfvars"), named(&|name| name.ends_with(".auto.tfvars"))].concat();
    if paths.is_empty() {
        paths = named(&|name| name.ends_with(".tfvars"));
        paths.truncate(if paths.len() == 1 { 1 } else { 0 });
    }
    if paths.is_empty() {
        let finding = SOURCE.finding(format!(
            "{} has no terraform.tfstate with a Talos cluster, and no terraform.tfvars",
            source.display()
        ));
        return Err(finding
            .help("name the .tfvars file, the .tf file that calls the module, or what `terraform state pull` prints"));
    }
    let files = paths.iter().map(|path| Source::read(path)).collect::<Result<Vec<_>, _>>()?;
    module::read(&inputs::read(&files, work)?, work)
}

fn is_state(file: &Source) -> bool {
    file.text().trim_start().starts_with('{') && file.text().contains("\"terraform_version\"")
}
