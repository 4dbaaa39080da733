//! `secrets` and `varsFrom` from a command, and specs that share a base.

use ichor_testbed::{Machine, Testbed, isolated};

use crate::project::{Project, one_node};

/// Both commands note their runs in `runs`.
fn with_commands() -> Project {
    let project = Project::new(&one_node("patches: [{machine: {env: {A: '${{ vars.motto }}'}}}]"));
    project.write("vault", "#!/bin/sh\necho \"$1\" >> runs\nexec cat \"$1\"\n");
    project.write("a; b", "motto: plain words here\n");
    project.shell("chmod +x vault").succeeds();
    project.edit(
        "secrets: secrets.yaml",
        "secrets: {command: [./vault, secrets.yaml]}\nvarsFrom: {command: [./vault, a; b]}",
    );
    project
}

#[test]
fn a_cluster_runs_from_commands_that_the_doctor_never_runs() {
    isolated(|| {
        let (project, testbed) = (with_commands(), Testbed::light([Machine::new("192.168.1.11/24")]));
        project.run("doctor").fails("command-not-run");
        assert!(!project.path("runs").exists());

        project.run("up --yes -v").succeeds().says("vault secrets.yaml").never_says("plain words");
        assert!(testbed.node(0).inspect().config.unwrap().contains("A: plain words here"));
        assert_eq!(project.read("runs"), "a; b\nsecrets.yaml\n");

        project.run("doctor").succeeds().says("All checks passed");
        let _ = project.run("doctor .");
        assert_eq!(project.read("runs"), "a; b\nsecrets.yaml\n");
    });
}

#[test]
fn a_command_that_fails_says_why_and_no_secrets_are_made_in_its_place() {
    let project = with_commands();
    project.write("sub/keep", "");
    let mut from_below = project.command(crate::project::binary());
    crate::project::Ran::of(from_below.current_dir(project.path("sub")).arg("kubeconfig").spawn().unwrap()).succeeds();

    for (command, words) in [
        ("./vault, gone.yaml", "exit status: 1: cat: gone.yaml"),
        ("no-such-vault", "there is no such program"),
        ("'true'", "printed nothing"),
        ("'yes'", "more than 16 MiB"),
    ] {
        project.write("cluster.yaml", &one_node("").replace("secrets.yaml", &format!("{{command: [{command}]}}")));
        project.run("check").succeeds();
        project.run("render").fails("command-failed").says(words);
        project.run("init").fails("project-exists");
    }
    assert!(!project.path("secrets.sops.yaml").exists());
}

#[test]
fn specs_that_share_a_base_do_not_share_a_bundle() {
    let project = Project::empty();
    project.write("base.yaml", &one_node("").replace("name: lab\n", "").replace("secrets: secrets.yaml\n", ""));
    for name in ["prod", "staging"] {
        project.write(&format!("{name}.yaml"), &format!("extends: base.yaml\nname: {name}\n"));
    }
    project.run("init -f prod.yaml").fails("secrets-shared");
    project.write("staging.yaml", "extends: base.yaml\nname: staging\nsecrets: staging.sops.yaml\n");
    project.run("check -f prod.yaml").succeeds().says("0 warnings");
    project.run("migrate -f prod.yaml --contract v1.14").fails("migrate-cannot-edit");

    for (command, expected) in [("[op, read, 'op://lab/talos']", "secrets-shared"), ("[cat, own.yaml]", "0 warnings")] {
        for name in ["east", "west"] {
            project.write(&format!("{name}/own.yaml"), "");
            let spec = format!("extends: ../base.yaml\nname: {name}\nsecrets: {{command: {command}}}\n");
            project.write(&format!("{name}/cluster.yaml"), &spec);
        }
        project.run("check -f east").succeeds().says(expected);
    }
}

#[test]
fn the_values_that_a_command_traces_reach_neither_the_log_nor_an_error() {
    let project = with_commands();
    project.write("vault", "#!/bin/sh\nset -x\necho 'motto: blue walrus'\n");
    project.run("check -v").succeeds().says("exit status: 0").never_says("walrus");
    project.write("vault", "#!/bin/sh\necho 'not signed in' >&2\nset -ex\ntest -z 'blue\nwalrus'\n");
    project.run("check -v").fails("command-failed").says("not signed in").never_says("walrus");
}
