//! `plan --against`: compares the spec with existing configs, or with an earlier revision of itself.

mod checkout;
mod revision;
mod settings;

use std::cmp::Ordering;
use std::fmt::Write;
use std::path::Path;

use ichor_import::{Compared, Upgrade};
use ichor_yaml::Findings;
use serde_json::{Value, json};

use crate::args::{Against, Selection};
use crate::printer::Printer;
use crate::project::Project;
use crate::show::{self, BOLD, counted};
use crate::{Exit, Failure};

/// What the spec changes.
struct Difference {
    cluster: String,
    nodes: Vec<Compared>,
    /// The changes outside the machine configs, such as a new node or a chart's version, in lines of text.
    others: Vec<String>,
    findings: Findings,
    /// What is said if nothing differs.
    sameness: String,
}

pub(super) fn run(
    spec: Option<&Path>,
    against: &Against,
    selection: &Selection,
    exit_code: bool,
    as_markdown: bool,
    printer: &Printer,
) -> Result<Exit, Failure> {
    let comparison = match against {
        Against::Configs(path) => with_configs(&Project::load(spec)?, path, selection)?,
        Against::Revision(revision) => revision::compare(spec, revision, selection)?,
    };
    let differing: Vec<&Compared> = comparison.nodes.iter().filter(|it| !it.changes.is_empty()).collect();
    let exit = Exit::judging(&comparison.findings);

    let mut out = String::new();
    for it in &differing {
        let takes = if !it.impact.fixed.is_empty() {
            "cannot be changed in place"
        } else if it.upgrade.is_some() {
            "needs an upgrade and a reboot"
        } else if it.impact.needs_reboot {
            "needs a reboot"
        } else {
            "no reboot"
        };
        let _ = writeln!(out, "{BOLD}{}{BOLD:#} differs from {} ({takes})", it.node, it.file.display());
        out += &show::plan::changes_text(&it.changes, printer.secrets());
        for remark in upgrade(it).iter().chain(&not_in_place(it)).chain(&risks(it)) {
            let _ = writeln!(out, "       ! {}", show::printable(remark));
        }
    }
    for line in &comparison.others {
        let _ = writeln!(out, "{}", show::printable(line));
    }
    let has_changes = !out.is_empty();
    if !differing.is_empty() {
        let _ = writeln!(out, "The spec changes {} of {}.", differing.len(), counted(comparison.nodes.len(), "node"));
    } else if !has_changes && matches!(exit, Exit::Success) {
        let _ = writeln!(out, "No changes: {}.", comparison.sameness);
    }
    printer.text(if as_markdown { show::markdown::plan(&comparison.cluster, &out, &comparison.findings) } else { out });
    let node = |it: &Compared| {
        let changes: Value =
            it.changes.iter().map(|change| show::plan::change_json(change, printer.secrets())).collect();
        json!({
            "node": it.node.as_str(),
            "file": it.file.display().to_string(),
            "reboot": it.impact.needs_reboot || it.upgrade.is_some(),
            "upgrade": it.upgrade.as_ref().map(|it| json!({"from": it.from.to_string(), "to": it.to.to_string()})),
            "changes": changes,
            "risks": risks(it),
            "notInPlace": not_in_place(it),
        })
    };
    let nodes: Value = comparison.nodes.iter().map(node).collect();
    printer.conclude(json!({"nodes": nodes, "others": comparison.others}), &comparison.findings);
    Ok(if matches!(exit, Exit::Success) && exit_code && has_changes { Exit::ChangesPending } else { exit })
}

fn with_configs(project: &Project, path: &Path, selection: &Selection) -> Result<Difference, Failure> {
    let secrets = project.has_secrets().then(|| project.secrets()).transpose()?;
    let (cluster, only) = (&project.cluster, project.select(selection)?);
    let found = ichor_import::compare(cluster, secrets, only.as_ref(), path, &project.environment).map_err(Failure)?;
    let compared = counted(found.nodes.len(), "node");
    Ok(Difference {
        cluster: cluster.name.clone(),
        nodes: found.nodes,
        others: Vec::new(),
        findings: found.findings,
        sameness: format!("for {compared}, the spec generates the configs in {}", path.display()),
    })
}

fn upgrade(compared: &Compared) -> Option<String> {
    let Upgrade { from, to } = compared.upgrade.as_ref()?;
    Some(match from.cmp(to) {
        Ordering::Less => format!("`ichor up` upgrades Talos from {from} to {to}, which reboots the node"),
        Ordering::Greater => format!("Talos {to} is older than {from}, so this is a downgrade, which reboots the node"),
        Ordering::Equal => format!("`ichor up` installs Talos {to} with the new schematic, which reboots the node"),
    })
}

fn risks(compared: &Compared) -> Vec<String> {
    compared.impact.risks.iter().map(ToString::to_string).collect()
}

fn not_in_place(compared: &Compared) -> Vec<String> {
    compared.impact.fixed.iter().map(ToString::to_string).collect()
}
