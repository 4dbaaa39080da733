//! `console`.

use serde_json::json;

use crate::printer::Printer;
use crate::project::Project;
use crate::rules::NO_CONSOLE;
use crate::{Exit, Failure};

pub(super) async fn run(project: Project, node: &str, printer: &Printer) -> Result<Exit, Failure> {
    let (cluster, node) = (&project.cluster, project.node(node)?);
    let Some(lines) = ichor_engine::console(&*crate::providers::driver(cluster), node).await? else {
        let help = match node.vm {
            Some(_) => "its VM has not been started yet; run `ichor up`".to_owned(),
            None => format!("read the machine's own screen, or `ichor exec -- talosctl dmesg -n {}`", node.address),
        };
        return Err(NO_CONSOLE.finding(format!("there is no serial log for {}", node.name)).help(help).into());
    };
    printer.text(lines.iter().map(|line| format!("{line}\n")).collect::<String>());
    printer.conclude(json!({"node": node.name.as_str(), "lines": lines}), &[]);
    Ok(Exit::Success)
}
