//! How every command behaves toward a terminal, a pipe and a shell.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use ichor_test_support::tool;
use ichor_testbed::{Machine, Phase, Point, Testbed, isolated};

use crate::project::{FIVE_NODES, Project, one_node};

/// Each command's words, as `--help` lists them.
pub(crate) fn commands(project: &Project, parent: &str) -> Vec<String> {
    let help = project.run(&format!("{parent} --help")).succeeds().stdout.clone();
    let listed =
        help.split_once("Commands:\n").map_or("", |(_, rest)| rest).lines().take_while(|line| !line.is_empty());
    let names = listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    let own = names.filter(|name| *name != "help").map(|name| format!("{parent} {name}").trim().to_owned());
    own.flat_map(|name| [vec![name.clone()], commands(project, &name)].concat()).collect()
}

/// What a line of shell shows on a terminal of this width.
fn on_terminal(project: &Project, columns: usize, line: &str) -> String {
    project.write("line.sh", &format!("stty cols {columns} rows 50; export TERM=xterm; {line} || true"));
    project.shell("script --quiet --command 'sh line.sh' /dev/null").succeeds().stdout.clone()
}

#[test]
fn every_command_has_an_example_a_manual_page_and_completions() {
    let project = Project::empty();
    project.run("man pages").succeeds();
    let completions = project.run("completions bash").succeeds().stdout.clone();
    for command in commands(&project, "") {
        let help = project.run(&format!("{command} --help")).succeeds().stdout.clone();
        let (usage, examples) = help.split_once("\nExample").unwrap_or_else(|| panic!("{command} has no example"));
        assert!(examples.contains(&format!("ichor {command}")), "{help}");
        let own = examples
            .lines()
            .filter_map(|line| line.split_once("ichor ")?.1.split([')', '|', '>']).next()?.split(" -- ").next());
        for flag in own.flat_map(str::split_whitespace).filter(|word| word.starts_with("--")) {
            assert!(usage.contains(flag) || usage.contains("Commands:"), "{command} has no {flag}");
        }
        assert!(project.read(&format!("pages/ichor-{}.1", command.replace(' ', "-"))).contains("Example"));
        assert!(completions.contains(command.rsplit(' ').next().unwrap()));
    }
    project.shell("ichor completions bash | bash -n").succeeds();
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let project = Project::new(FIVE_NODES);
    for line in
        ["--help", "check --json", "nodes", "image", "explain", "schema", "env", "kubeconfig", "completions zsh"]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = project.command(crate::project::binary());
        let status = command.args(line.split(' ')).stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
        assert_eq!(status.code(), Some(0), "{line}");
    }
}

#[test]
fn colour_and_width_follow_the_terminal() {
    isolated(|| {
        let Some(_) = tool("script") else { return };
        let (project, _testbed) = (Project::new(&one_node("")), Testbed::light([Machine::new("192.168.1.11/24")]));
        let has_colour = |text: &str| {
            text.split("\x1b[")
                .skip(1)
                .any(|rest| rest.trim_start_matches(|it: char| it.is_ascii_digit() || it == ';').starts_with('m'))
        };
        for line in ["ichor --help", "ichor explain nope", "ichor up --yes", "ichor status", "ichor doctor"] {
            assert!(!has_colour(&on_terminal(&project, 120, &format!("NO_COLOR=1 {line}"))), "{line}");
            assert!(has_colour(&on_terminal(&project, 120, line)), "{line}");
        }
        for line in ["ichor up --help", "ichor nodes", "ichor status"] {
            let shown = on_terminal(&project, 72, &format!("export NO_COLOR=1; {line}"));
            assert!(shown.lines().all(|row| row.trim_end().chars().count() <= 72), "{shown}");
        }
    });
}

#[test]
fn ctrl_c_ends_a_run_at_once_and_the_next_carries_on() {
    isolated(|| {
        let (project, testbed) = (Project::new(&one_node("")), Testbed::light([Machine::new("192.168.1.11/24")]));
        let hold = testbed.hold(Point::Phase(Phase::FoundingEtcd));
        // Whatever started the tests may have had this signal ignored.
        let mut up = project.command("env");
        let mut up = up.args(["--default-signal=INT", "ichor", "up", "--yes"]).stderr(Stdio::null()).spawn().unwrap();
        hold.wait();
        project.shell(&format!("kill -INT {}", up.id())).succeeds();
        assert_eq!(up.wait().unwrap().signal(), Some(2));
        drop(hold);
        project.run("up").succeeds();
        assert_eq!(testbed.etcd_clusters(), [["cp1"]]);
    });
}
