//! A finding is the same, and points at the right line, whichever way the input is written.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ichor_talos_config::Role;
use ichor_yaml::{Node, Source, map, parse};

use super::scene::config;
use crate::files::{File, examine};

/// `code:line` of each error.
fn errors(text: &str, variables: &[(&str, &str)]) -> Vec<String> {
    let variable = |name: &str| variables.iter().find(|(own, _)| *own == name).map(|(_, value)| (*value).to_owned());
    let report = examine(&[File::new(Source::new("f.yaml", text), true)], &variable);
    let errors = report.findings.iter().map(|it| &it.diagnostic).filter(|it| it.is_error());
    errors.map(|it| format!("{}:{}", it.code(), it.span().map_or(0, |span| span.line()))).collect()
}

fn line_of(text: &str, part: &str) -> usize {
    text.lines().position(|line| line.contains(part)).unwrap() + 1
}

#[test]
fn a_fault_inside_a_string_is_found_at_its_line() {
    let faulty = config(Role::Worker).to_yaml().replace("machine:\n", "machine:\n    udevv: {}\n");
    let block: String = faulty.lines().map(|line| format!("    {line}\n")).collect();
    let secret = "---\napiVersion: v1\nkind: Secret\nmetadata: {name: wk-config, namespace: lab}\n";
    for (data, place) in [
        (format!("stringData:\n  userdata: |\n{block}"), "udevv"),
        (format!("data:\n  userData: {}\n", STANDARD.encode(&faulty)), "userData"),
    ] {
        let text = format!("{}{secret}{data}", include_str!("direct.yaml"));
        assert_eq!(errors(&text, &[]), [format!("patch-unknown-field:{}", line_of(&text, place))]);
    }
    let inline =
        format!("{{userDataBase64: {}}}", STANDARD.encode(config(Role::Worker).to_yaml() + &"#\n".repeat(1024)));
    let text = include_str!("direct.yaml").replace("{secretRef: {name: wk-config}}", &inline);
    assert_eq!(errors(&text, &[]), [format!("cloud-init-invalid:{}", line_of(&text, "userDataBase64"))]);
}

#[test]
fn a_list_in_json_is_read_like_its_items() {
    let text = include_str!("capi.yaml").replace("openstack", "metal");
    let items = Node::list(parse(&Source::new("f", &text)).unwrap());
    let list = map! { "apiVersion" => "v1", "kind" => "List", "items" => items };
    assert_eq!(errors(&list.to_json().to_string(), &[]), ["image-platform:1"]);
}

#[test]
fn variables_are_filled_in_as_clusterctl_does() {
    for (path, value, is_fault) in [
        ("${P}", Some("/etc/a"), true),
        ("${P}", Some("/var/a"), false),
        ("${P}", None, false),
        ("${P:=/etc/a}", None, true),
        ("${P:-/etc/a}", Some(""), true),
        ("${P=/etc/a}", Some("/var/a"), false),
        ("${P//a/b}", Some("/etc/a"), false),
        ("${{ vars.p }}", None, false),
    ] {
        let text = format!("machine:\n  files: [{{op: create, path: {path}}}]\n  ${{MORE}}\n");
        let variables: Vec<_> = value.map(|value| ("P", value)).into_iter().collect();
        assert_eq!(errors(&text, &variables), &["file-outside-var:2"][..usize::from(is_fault)], "{path} {value:?}");
    }
}

#[test]
fn a_config_whose_keys_were_taken_out_is_still_judged() {
    for blank in ["\"\"", "REDACTED", "xxx"] {
        let hide = |line: &str| match line.split_once(": ") {
            Some((key, _)) if ["crt", "key", "token", "secret"].contains(&key.trim()) => format!("{key}: {blank}\n"),
            _ => format!("{line}\n"),
        };
        let text: String = config(Role::ControlPlane).to_yaml().lines().map(hide).collect();
        assert_eq!(errors(&text, &[]), [""; 0], "{blank}");
        let text = text.replace("https://", "http://");
        assert_eq!(errors(&text, &[]), [format!("endpoint-scheme:{}", line_of(&text, "http://"))], "{blank}");
    }
}

#[test]
fn no_value_of_the_wrong_sort_causes_a_panic_or_a_finding_without_a_fix() {
    for text in [include_str!("direct.yaml"), include_str!("capi.yaml")] {
        let objects = Node::list(parse(&Source::new("f", text)).unwrap());
        let mut count = 0;
        objects.visit(&mut |_| count += 1);
        let wrong = [Node::null(), Node::from("é"), Node::from(-1), Node::list([Node::null()]), map! {}];
        for position in (1..count).step_by(2) {
            let (mut changed, mut seen) = (objects.clone(), 0);
            changed.visit_mut(&mut |node| {
                if seen == position {
                    *node = wrong[position % wrong.len()].clone();
                }
                seen += 1;
            });
            let report = examine(&[File::new(Source::new("f", &changed.to_json().to_string()), true)], &|_| None);
            assert!(report.findings.iter().all(|finding| finding.diagnostic.help_text().is_some()), "{changed:?}");
        }
    }
}
