//! Where `-o` and `--merge` write, and what they leave alone.

use std::fs;

use ichor_test_support::tool;
use ichor_testbed::isolated;

use crate::project::{FIVE_NODES, Project, Ran, running};

const THEIR_KUBECONFIG: &str = "\
kind: Config
clusters: [{name: lab, cluster: {server: 'https://work.example.net'}}]
users: [{name: sso, user: {token: only-copy}}]
contexts: [{name: work, context: {cluster: lab, user: sso}}]
";

#[test]
fn only_a_file_that_ichor_wrote_for_this_cluster_is_replaced() {
    let (project, namesake) = (Project::new(FIVE_NODES), Project::new(FIVE_NODES));
    for command in ["kubeconfig", "talosconfig"] {
        let own = project.run(command).succeeds().stdout;
        let with_addition = format!("{own}extra: setting\n");
        let (with_comment, moved) = (format!("# Mine.\n{own}"), own.replace("192.168.1.1", "192.168.7.1"));
        // A talosconfig's addresses change with each node, and a kubeconfig's server is edited for a VPN.
        let (edited, outdated) = if command == "kubeconfig" { (&moved, &own) } else { (&with_comment, &moved) };
        let namesakes = namesake.run(command).succeeds().stdout;
        for theirs in [THEIR_KUBECONFIG, "notes\n", &namesakes, &with_addition, &with_comment, edited] {
            project.write("out", theirs);
            project.run(&format!("{command} -o out")).fails("bad-argument").says("`--merge`").says("`--force`");
            assert_eq!(project.read("out"), theirs);
        }
        project.run(&format!("{command} -o out --force")).succeeds();
        for replaceable in ["", outdated] {
            project.write("out", replaceable);
            project.run(&format!("{command} -o out")).succeeds();
            assert!(project.read("out").contains("192.168.1.1"));
        }

        let bundle = project.read("secrets.yaml");
        project.shell("ln -sf secrets.yaml link").succeeds();
        for path in ["secrets.yaml", "link", "cluster.yaml"] {
            project.run(&format!("{command} -o {path} --force")).fails("bad-argument").says("never overwritten");
        }
        assert_eq!((project.read("secrets.yaml"), project.read("cluster.yaml")), (bundle, FIVE_NODES.to_owned()));
    }
}

#[test]
fn render_leaves_another_clusters_files_alone_unless_forced() {
    let project = Project::new(FIVE_NODES);
    project.run("render").succeeds();
    let first = project.read("rendered/nodes/cp1.yaml");
    project.edit("name: lab", "name: staging");
    project.run("render").fails("bad-argument").says("talosconfig").says("`--force`");
    assert_eq!(project.read("rendered/nodes/cp1.yaml"), first);
    project.run("render --force").succeeds();
    assert!(project.read("rendered/nodes/cp1.yaml").contains("staging"));

    project.write("mine.yaml", "mine\n");
    project.shell("ln -sf ../../mine.yaml rendered/nodes/cp2.yaml").succeeds();
    project.run("render").fails("bad-argument").says("cp2.yaml");
    assert_eq!(project.read("mine.yaml"), "mine\n");
}

#[test]
fn pipes_devices_and_links_are_written_through() {
    let script = r#"
        mkfifo pipe; ichor kubeconfig -o pipe & grep -c 'kind: Config' pipe; wait $!; test -p pipe
        mkdir dotfiles; ln -s dotfiles/config link; ichor kubeconfig -o link; ichor kubeconfig -o link
        test -L link; grep -c 'kind: Config' dotfiles/config
        echo kept >log; ichor kubeconfig -o /dev/fd/3 3>>log; grep -c 'kept\|kind: Config' log
        ichor kubeconfig -o - | grep -c 'kind: Config'; test ! -e ./-"#;
    assert_eq!(Project::new(FIVE_NODES).shell(script).succeeds().stdout, "1\n1\n2\n1\n");
}

#[test]
fn a_url_or_a_dash_is_never_taken_for_a_folder() {
    let project = Project::new(FIVE_NODES);
    let names = || fs::read_dir(project.path("")).unwrap().count();
    let before = names();
    for command in ["kubeconfig -o", "support -o", "render -o", "init", "man", "import talosctl . -o"] {
        project.run(&format!("{command} s3://bucket/x")).exits(2).says("this machine");
    }
    project.run("backup -o https://example.com/x").exits(2);
    project.run("render -o -").exits(2);
    project.run("kubeconfig --merge -o -").fails("cannot-merge");
    project.edit("pools:", "backup: {folder: 's3://bucket/etcd'}\npools:");
    project.run("check").fails("spec-invalid-value").says("is a URL");
    assert_eq!(names(), before);
}

#[test]
fn a_snapshot_goes_to_standard_output_whole_and_once() {
    isolated(|| {
        let (project, testbed) = running();
        testbed.nodes().iter().take(2).for_each(|node| node.cut_next_snapshot_short());
        project.shell("ichor backup -o - | cat >piped; test ! -e ./-; test ! -e backups").succeeds();
        // `restore` checks the whole file before it asks.
        project.run("restore piped").fails("not-confirmed");
    });
}

#[test]
fn a_full_disk_leaves_nothing_half_made() {
    isolated(|| {
        let project = Project::new(FIVE_NODES);
        let script = r#"
            mkdir disk; mount -t tmpfs -o size=1m tmpfs disk; trap 'cd /; umount "$OLDPWD"' EXIT
            cp cluster.yaml secrets.yaml disk; cd disk
            ichor render -o old; cp -R old ../old
            sed -i 's/v1.34.3/v1.34.2/' cluster.yaml
            # There is room for some of the new files, and not for all.
            head -c 20000 /dev/zero >spare; cat /dev/zero >fill || true; rm spare
            if ichor render -o old; then exit 9; fi; diff -r old ../old
            cat /dev/zero >>fill || true
            for command in env render 'init new'; do if ichor $command; then exit 9; fi; done
            find . -type f -empty
            rm fill; ichor env >/dev/null; ichor render; ichor init new
            cat .ichor/.gitignore rendered/.gitignore"#;
        let ran = project.shell(script).succeeds();
        assert_eq!(ran.stdout, "*\n*\n");
        assert_eq!(ran.stderr.matches(": the disk is full").count(), 4, "{}", ran.stderr);
    });
}

#[test]
fn an_empty_gitignore_in_the_state_folder_is_filled_in() {
    let project = Project::new(FIVE_NODES);
    project.run("env").succeeds();
    project.write(".ichor/.gitignore", "");
    project.run("env").succeeds();
    assert_eq!(project.read(".ichor/.gitignore"), "*\n");
}

#[test]
fn a_merge_changes_no_context_in_any_file_that_kubectl_reads() {
    let Some(_) = tool("kubectl") else { return };
    let project = Project::new(FIVE_NODES);
    project.write("first", "kind: Config\n");
    project.write("second", THEIR_KUBECONFIG);
    let script = r#"
        export KUBECONFIG=missing:first:second
        ichor kubeconfig --merge; kubectl config set-cluster lab-2 --proxy-url=socks5://jump.example.net >&2
        ichor kubeconfig --merge; test ! -e missing
        kubectl config view --minify --context work -o jsonpath='{.clusters[0].cluster.server} '
        kubectl config view --minify -o jsonpath='{.clusters[0].cluster.server} {.clusters[0].cluster.proxy-url}'"#;
    let expected = "https://work.example.net https://192.168.1.10:6443 socks5://jump.example.net";
    assert_eq!(project.shell(script).succeeds().stdout, expected);
}

#[test]
fn merges_that_run_at_once_all_arrive() {
    let project = Project::new(FIVE_NODES);
    for number in 0..8 {
        project.write(&format!("c{number}.yaml"), &FIVE_NODES.replace("name: lab", &format!("name: c{number}")));
    }
    for _ in 0..3 {
        project.write("all", THEIR_KUBECONFIG);
        let merges: Vec<_> =
            (0..8).map(|it| project.start(&format!("kubeconfig -f c{it}.yaml --merge -o all"))).collect();
        for merge in merges {
            Ran::of(merge).succeeds();
        }
        assert_eq!(project.read("all").matches("cluster: c").count(), 8);
    }
    assert!(!project.path("all.lock").exists());
}
