//! The manual keeps up with the product.

use std::fmt::Write;
use std::fs;

use crate::project::{Project, repository};

#[test]
fn the_rule_reference_is_current() {
    let rules = Project::empty().run("explain --json").succeeds().json();
    let mut page = "# Rules\n\nEvery finding has one of these codes. `ichor explain CODE` prints the same text, from which \
                    this page is generated.\nAn error means that it cannot work. [spec.md](spec.md) says how to waive a rule.\n"
        .to_owned();
    for rule in rules["rules"].as_array().unwrap() {
        let [code, severity, title, text] =
            ["code", "severity", "title", "explanation"].map(|it| rule[it].as_str().unwrap());
        write!(page, "\n## {code}\n\n**{title}** ({severity}). {text}\n").unwrap();
    }
    assert_current("docs/rules.md", &page);
}

#[test]
fn the_flag_reference_is_current() {
    let project = Project::empty();
    let mut page =
        "# Flags\n\nThis page is generated from `ichor COMMAND --help`. [commands.md](commands.md) has what \
                    the commands share.\n"
            .to_owned();
    for command in crate::terminal::commands(&project, "") {
        let help = project.run(&format!("{command} --help")).succeeds().stdout.clone();
        let lines: Vec<&str> = help.lines().map(str::trim_end).collect();
        write!(page, "\n## {command}\n\n```text\n{}\n```\n", lines.join("\n")).unwrap();
    }
    assert_current("docs/flags.md", &page);
}

fn assert_current(name: &str, page: &str) {
    let path = repository().join(name);
    if std::env::var_os("ICHOR_BLESS").is_some() {
        fs::write(&path, page).unwrap();
    }
    assert!(fs::read_to_string(path).is_ok_and(|kept| kept == page), "{name} is stale: run with ICHOR_BLESS=1");
}

#[test]
fn every_link_to_a_file_leads_to_one_and_the_readme_lists_every_page() {
    let readme = fs::read_to_string(repository().join("README.md")).unwrap();
    let pages = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    for page in pages.chain([repository().join("README.md")]) {
        let name = page.file_name().unwrap().to_str().unwrap();
        assert!(name == "README.md" || readme.contains(&format!("](docs/{name})")), "the README lacks {name}");
        let text = fs::read_to_string(&page).unwrap();
        let targets = text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for target in targets.filter(|target| !target.is_empty() && !target.contains("://")) {
            assert!(page.with_file_name(target).exists(), "{name} links to {target}");
        }
    }
}
