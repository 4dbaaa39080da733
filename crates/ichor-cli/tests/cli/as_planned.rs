//! Comparing what `up` does to VMs with what `plan` showed.

use serde_json::Value;

use crate::project::{Checked, Project};

/// The steps of `plan --json` or `up --json`, as `subject action`, sorted, and with no image's ID.
pub(crate) fn steps(output: &Checked) -> Vec<String> {
    let step = |step: &Value| {
        let subject = step["subject"].as_str().unwrap();
        format!(
            "{} {}",
            if subject.starts_with("image ") { "image" } else { subject },
            step["action"].as_str().unwrap()
        )
    };
    let mut steps: Vec<String> = output.json()["steps"].as_array().unwrap().iter().map(step).collect();
    steps.sort();
    steps
}

/// Runs `up`, sees that it does what `plan` showed, and gives the steps.
#[track_caller]
pub(crate) fn up_as_planned(project: &Project, flags: &str) -> Vec<String> {
    let planned = steps(&project.run(&format!("plan --json {flags}")).succeeds());
    assert_eq!(steps(&project.run(&format!("up --yes --json {flags}")).succeeds()), planned);
    planned
}
