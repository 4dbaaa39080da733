//! Running the live doctor. It gives up on a node after seconds, which a busy machine may take, so one run proves nothing.

use ichor_testbed::wait_until;
use serde_json::Value;

use crate::project::Project;

/// Runs `doctor --json` until its report is as wanted, and gives that report. `what` says what is wanted.
#[track_caller]
#[expect(clippy::print_stderr, reason = "the reports explain a failing test")]
pub(crate) fn examine_until(project: &Project, arguments: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let mut last = Value::Null;
    wait_until(&format!("{what} from `doctor {arguments}`"), || {
        let ran = project.run(&format!("doctor --json {arguments}"));
        let report: Value = serde_json::from_str(&ran.stdout).unwrap();
        assert_eq!(ran.code, Some((report["findings"][0]["severity"] == "error").into()));
        if report != last {
            eprintln!("doctor {arguments}: {report}");
        }
        last = report;
        holds(&last)
    });
    last
}

/// The report, once its first finding has this code and says all of these things.
#[track_caller]
pub(crate) fn names(project: &Project, arguments: &str, code: &str, texts: &[&str]) -> Value {
    examine_until(project, arguments, &format!("{code} with {texts:?}"), |report| {
        let first = &report["findings"][0];
        let said = [&first["message"], &first["help"]].map(|text| text.as_str().unwrap_or_default()).join("\n");
        first["code"] == code && texts.iter().all(|text| said.contains(text))
    })
}

#[track_caller]
pub(crate) fn finds_nothing(project: &Project, arguments: &str) -> Value {
    examine_until(project, arguments, "no finding", |report| codes(&report["findings"]).is_empty())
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
