//! Running the live doctor, and reading its report.

use ichor_testbed::wait_until;
use serde_json::Value;

use crate::project::Project;

/// Runs `doctor --json` once.
#[track_caller]
pub(crate) fn report(project: &Project, arguments: &str) -> Value {
    let ran = project.run(&format!("doctor --json {arguments}"));
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!(ran.code, Some((report["findings"][0]["severity"] == "error").into()));
    report
}

/// Whether its first finding has this code and says all of these things.
pub(crate) fn begins_with(report: &Value, code: &str, texts: &[&str]) -> bool {
    let first = &report["findings"][0];
    let said = [&first["message"], &first["help"]].map(|text| text.as_str().unwrap_or_default()).join("\n");
    first["code"] == code && texts.iter().all(|text| said.contains(text))
}

/// Runs the doctor until its report is as wanted. This is for host clusters, whose controllers never come to rest.
#[track_caller]
#[expect(clippy::print_stderr, reason = "the reports explain a failing test")]
pub(crate) fn examine_until(project: &Project, arguments: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let mut last = Value::Null;
    wait_until(&format!("{what} from `doctor {arguments}`"), || {
        let report = report(project, arguments);
        if report != last {
            eprintln!("doctor {arguments}: {report}");
        }
        last = report;
        holds(&last)
    });
    last
}

#[track_caller]
pub(crate) fn names(project: &Project, arguments: &str, code: &str, texts: &[&str]) -> Value {
    examine_until(project, arguments, &format!("{code} with {texts:?}"), |report| begins_with(report, code, texts))
}

/// Waits until there is no error, and each link from the host to the Nodes was seen to hold.
#[track_caller]
pub(crate) fn finds_guest_sound(project: &Project, arguments: &str) {
    examine_until(project, arguments, "no error", |report| {
        let chain = || report["chain"].as_array().into_iter().flatten();
        let is_sound = |name| chain().any(|link| link["link"] == name && link["state"] == "sound");
        report["findings"][0]["severity"] != "error"
            && ["provider", "vm", "talos-api", "etcd", "node"].into_iter().all(is_sound)
    });
}

pub(crate) fn codes(findings: &Value) -> Vec<&str> {
    findings.as_array().unwrap().iter().map(|finding| finding["code"].as_str().unwrap()).collect()
}
