//! The command line.

mod hints;
mod options;
mod values;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Parser, Subcommand};
pub(crate) use hints::with_hint;
use ichor_talos_config::TalosRole;
pub(crate) use options::{
    Backup, Doctor, Goal, Import, Init, Issue, LimitedAccess, LocalPorts, Logs, Migrate, OldTool, Pace, Rotatable,
    Rotate, Selection, Shell, Status,
};
pub(crate) use values::{Against, Place};

/// Create and maintain a Talos Linux Kubernetes cluster from one file, cluster.yaml (the spec).
#[derive(Parser)]
#[command(name = "ichor", version, after_help = "To get started:\n  ichor init my-cluster")]
pub(crate) struct Args {
    /// Path to the spec [default: cluster.yaml in this directory or the nearest parent]
    #[arg(short, long, global = true, value_name = "FILE")]
    pub(crate) file: Option<PathBuf>,

    /// Print the result as JSON on standard output
    #[arg(long, global = true)]
    pub(crate) json: bool,

    /// Print the log on standard error; -vv also shows repeated polls. For a level or filter, set ICHOR_LOG
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    pub(crate) verbose: u8,

    /// Print only data, errors and prompts
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    pub(crate) quiet: bool,

    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Create a project: a cluster.yaml, its JSON Schema and encrypted secrets
    #[command(after_help = "Examples:\n  ichor init home\n  ichor init home --discover 192.168.1.0/24")]
    Init(Init),

    /// Convert a talhelper, topf, talstomize, talosctl or Terraform project to an ichor spec
    #[command(
        after_help = "Examples:\n  ichor import talhelper talos/ -o home\n  ichor import talosctl configs/ -o home"
    )]
    Import(Import),

    /// Rewrite the spec and its patches for the config documents of a newer Talos
    ///
    /// Without --write, this only shows a diff. It renders every node's config before and after, and changes nothing
    /// unless the two mean the same. It does not contact any node.
    #[command(after_help = "Examples:\n  ichor migrate --contract v1.14\n  ichor migrate --contract v1.14 --write")]
    Migrate(Migrate),

    /// Validate the spec, its patches and the generated machine configs, offline
    #[command(after_help = "Example:\n  ichor check --json")]
    Check,

    /// Troubleshoot a live Talos cluster or a set of manifests, and report the root cause
    #[command(after_help = "Examples:\n  ichor doctor\n  ichor doctor manifests/\n  \
        ichor doctor cluster-template.yaml --var NAMESPACE=lab --markdown\n  ichor doctor --cluster lab -n guests\n  \
        ichor doctor --talosconfig ~/.talos/config")]
    Doctor(Doctor),

    /// Write the machine configs, a talosconfig and the image schematics to a directory
    #[command(after_help = "Example:\n  ichor render -o /tmp/configs")]
    Render {
        /// Output directory [default: rendered/, next to the spec]
        #[arg(short, long, value_name = "DIR", value_parser = values::local_folder())]
        output: Option<PathBuf>,

        /// Overwrite existing files even if ichor did not write them for this cluster
        #[arg(long)]
        force: bool,

        /// Write only a clusterctl template (needs `provider: capi`)
        #[arg(long)]
        template: bool,
    },

    /// Find machines in maintenance mode, and list their disks and network interfaces
    #[command(after_help = "Example:\n  ichor discover 192.168.1.0/24 --yaml")]
    Discover {
        /// IP addresses, DNS names or subnets to scan, up to 1,024 addresses in total
        #[arg(required = true, value_name = "ADDRESS|CIDR")]
        targets: Vec<String>,

        /// Print YAML that you can paste under a pool's `nodes` key
        #[arg(long, conflicts_with = "json")]
        yaml: bool,
    },

    /// Show what `up` would do, without changing anything
    #[command(after_help = "Examples:\n  ichor plan --exit-code\n  ichor plan --against clusterconfig/\n  \
 ichor plan --against git:main --markdown")]
    Plan {
        #[command(flatten)]
        goal: Goal,

        /// Exit with status 3 if there are changes to make
        #[arg(long)]
        exit_code: bool,

        /// Compare the spec with the machine configs in this directory or file, or with its own revision `git:REV`,
        /// without contacting any node
        #[arg(long, value_name = "DIR|git:REV", conflicts_with_all = ["replace", "bootstrap", "rebuild"], value_parser = values::against())]
        against: Option<Against>,
        /// Print the plan as Markdown, for a comment on a pull request
        #[arg(long, conflicts_with_all = ["json", "show_secrets"])]
        markdown: bool,
    },
    /// Create, update or upgrade the cluster so that it matches the spec
    #[command(after_help = "Examples:\n  ichor up\n  ichor up --pool wk --yes\n  ichor up --prune")]
    Up {
        #[command(flatten)]
        goal: Goal,

        #[command(flatten)]
        pace: Pace,
    },

    /// Show each node's health, versions and config drift
    #[command(
        after_help = "Examples:\n  ichor status --watch\n  ichor status --talosconfig reader.talosconfig --exit-code"
    )]
    Status(Status),
    /// Print a node's kernel log, or the log of one of its services or containers
    #[command(
        after_help = "Examples:\n  ichor logs cp1\n  ichor logs cp1 kubelet --follow\n  ichor logs cp1 kube-apiserver"
    )]
    Logs(Logs),
    /// Collect the doctor's report, logs and configs in one archive for a bug report, without secrets
    #[command(after_help = "Example:\n  ichor support -o support.tar.gz")]
    Support {
        /// A new .tar.gz file, or `-` for standard output
        #[arg(short, long, value_name = "FILE", value_parser = values::local_path())]
        output: PathBuf,
        #[command(flatten)]
        access: LimitedAccess,
    },

    /// Destroy the cluster: delete its VMs and all their disks, or reset its bare-metal nodes
    ///
    /// Virtual machines are deleted with all their disks, including data disks. Bare-metal nodes are reset to
    /// maintenance mode: their STATE and EPHEMERAL partitions are wiped, which erases etcd's data and everything else
    /// under /var. The plan lists the PersistentVolumes that will be lost.
    #[command(after_help = "Example:\n  ichor down")]
    Down(Pace),

    /// Do a rolling reboot, draining each node first
    #[command(after_help = "Examples:\n  ichor reboot --node wk1\n  ichor reboot --pool wk --yes")]
    Reboot {
        #[command(flatten)]
        selection: Selection,

        /// Do not drain nodes before rebooting them
        #[arg(long)]
        no_drain: bool,

        #[command(flatten)]
        pace: Pace,
    },

    /// Check a node's gates, cordon it and evict its pods; it stays cordoned until `ichor uncordon`
    #[command(after_help = "Example:\n  ichor drain wk1")]
    Drain {
        #[arg(required = true, value_name = "NODE")]
        nodes: Vec<String>,
        #[command(flatten)]
        pace: Pace,
    },
    /// Let pods be scheduled on a node again, once it is healthy
    #[command(after_help = "Example:\n  ichor uncordon wk1")]
    Uncordon {
        #[arg(required = true, value_name = "NODE")]
        nodes: Vec<String>,
        #[command(flatten)]
        pace: Pace,
    },
    /// Power off the cluster or some nodes, keeping all data; `ichor up` brings them back
    ///
    /// The whole cluster stops without a drain: all workers at once, then all control plane nodes. With --node or --pool,
    /// each node is drained first, and etcd must keep its quorum.
    #[command(after_help = "Examples:\n  ichor shutdown --yes\n  ichor shutdown --node wk1")]
    Shutdown {
        #[command(flatten)]
        selection: Selection,
        /// Do not drain nodes before shutting them down
        #[arg(long)]
        no_drain: bool,
        #[command(flatten)]
        pace: Pace,
    },
    /// Replace a CA, the tokens or a key on the running cluster and in the secrets file
    ///
    /// If it is interrupted, run it again: it continues from what the nodes have.
    #[command(after_help = "Examples:\n  ichor rotate talos-ca\n  ichor rotate talos-ca kubernetes-ca tokens\n  \
        ichor rotate --adopt --talosconfig talosconfig")]
    Rotate(Rotate),
    /// Back up etcd to a verified, encrypted snapshot
    #[command(
        after_help = "Examples:\n  ichor backup -o /mnt/nas/home.snapshot.age\n  ichor backup -o s3://backups/etcd --keep 14"
    )]
    Backup(Backup),
    /// Restore etcd from a snapshot, or recover from a lost quorum
    #[command(
        after_help = "Examples:\n  ichor restore\n  ichor restore backups/home-20260301T120000.000Z.snapshot.age"
    )]
    Restore {
        /// A snapshot from `ichor backup` or `talosctl etcd snapshot`: a file, an s3:// URL, or an s3:// prefix for the
        /// newest one there [default: the newest etcd data on a surviving control plane node]
        #[arg(value_parser = values::place())]
        snapshot: Option<Place>,
        /// Also replace this dead node. Not needed for control plane nodes that are in maintenance mode
        #[arg(long, value_name = "NODE", value_delimiter = ',')]
        replace: Vec<String>,

        /// Restore on this control plane node. Use only if the unreachable control plane nodes are permanently lost
        #[arg(long, value_name = "NODE")]
        bootstrap: Option<String>,

        /// Allow the loss of PersistentVolumes stored only on this node; can be repeated
        #[arg(long, value_name = "NODE", value_delimiter = ',')]
        discard_data: Vec<String>,

        #[command(flatten)]
        pace: Pace,
    },

    /// Print a kubeconfig, for an administrator or for a user with only the permissions that RBAC grants
    #[command(
        after_help = "Examples:\n  ichor kubeconfig --merge\n  ichor kubeconfig --user alice --group viewers --ttl 30d -o alice.kubeconfig"
    )]
    Kubeconfig {
        #[command(flatten)]
        issue: Issue,
        /// Kubernetes user name [default: admin, in the group system:masters]
        #[arg(long, value_name = "NAME", value_parser = values::subject)]
        user: Option<String>,
        /// The user's group
        #[arg(long, value_name = "NAME", requires = "user", value_parser = values::subject)]
        group: Option<String>,
    },
    /// Print a talosconfig, with endpoints and nodes filled in
    #[command(after_help = "Example:\n  ichor talosconfig --role reader --ttl 30d -o reader.talosconfig")]
    Talosconfig {
        #[command(flatten)]
        issue: Issue,

        /// Talos API role: admin, operator, reader or etcd:backup
        #[arg(long, default_value = "admin")]
        role: TalosRole,
    },

    /// Print the environment variables that point kubectl and talosctl at this cluster
    #[command(after_help = "Examples:\n  eval \"$(ichor env)\"\n  ichor env --shell fish | source")]
    Env {
        /// Shell syntax to print
        #[arg(long, value_enum, default_value = "sh")]
        shell: Shell,
    },

    /// Run a command with KUBECONFIG and TALOSCONFIG set for this cluster, opening a tunnel if needed
    #[command(after_help = "Example:\n  ichor exec -- kubectl get nodes")]
    Exec {
        /// The command and its arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
        command: Vec<OsString>,
    },

    /// Open a tunnel to a cluster that is not directly reachable, until Ctrl-C
    #[command(after_help = "Example:\n  ichor tunnel --kubernetes-port 6443")]
    Tunnel(LocalPorts),

    /// Print a virtual machine's serial console log
    #[command(after_help = "Example:\n  ichor console lab-cp-1")]
    Console { node: String },

    /// List the nodes in the spec, with defaults and pool settings applied
    #[command(after_help = "Example:\n  ichor nodes --json")]
    Nodes(Selection),

    /// Print the URLs of each pool's ISO, disk image and PXE script, and its installer image
    #[command(after_help = "Example:\n  ichor image --pool cp --register")]
    Image {
        #[command(flatten)]
        selection: Selection,

        /// Also register the schematics with the Image Factory, which serves images only for registered schematics
        #[arg(long)]
        register: bool,
    },

    /// Print the spec's JSON Schema, for editors
    #[command(after_help = "Example:\n  ichor schema > cluster.schema.json")]
    Schema,

    /// Explain an error or warning code, or list all codes
    #[command(after_help = "Example:\n  ichor explain member-is-blank")]
    Explain { code: Option<String> },

    /// Print a shell completion script
    #[command(after_help = "Example:\n  source <(ichor completions bash)")]
    Completions { shell: clap_complete::Shell },

    /// Write the man pages to a directory
    #[command(after_help = "Example:\n  ichor man ~/.local/share/man/man1")]
    Man {
        /// Output directory
        #[arg(value_parser = values::local_folder())]
        dir: PathBuf,
    },
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_example_in_the_help_parses() {
        for command in Args::command().get_subcommands() {
            let help = command.get_after_help().unwrap_or_else(|| panic!("{command} has no example")).to_string();
            for line in help.lines().skip(1) {
                let call = line[line.find("ichor").unwrap()..].split(['|', '>', ')']).next().unwrap();
                assert!(Args::try_parse_from(call.split_whitespace()).is_ok(), "{line}");
            }
        }
    }
}
