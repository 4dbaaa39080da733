//! The command line.

mod options;
mod values;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Parser, Subcommand};
use ichor_talos_config::TalosRole;
pub(crate) use options::{Doctor, Goal, Import, Init, Issue, LocalPorts, OldTool, Pace, Selection, Shell};

/// Brings up a Talos Linux cluster from one file, and keeps it matching that file.
#[derive(Parser)]
#[command(name = "ichor", version, after_help = "Start with:\n  ichor init my-cluster")]
pub(crate) struct Args {
    /// The spec [default: the nearest cluster.yaml, upward from here]
    #[arg(short, long, global = true, value_name = "FILE")]
    pub(crate) file: Option<PathBuf>,

    /// Report as JSON, on standard output
    #[arg(long, global = true)]
    pub(crate) json: bool,

    /// Log what ichor observes, decides and sends; twice for every poll. ICHOR_LOG takes a level or a filter instead
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    pub(crate) verbose: u8,

    /// Print only data, errors and questions
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    pub(crate) quiet: bool,

    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Start a project: a spec, its editor schema, and encrypted secrets
    #[command(after_help = "Examples:\n  ichor init home\n  ichor init home --discover 192.168.1.0/24")]
    Init(Init),

    /// Write a spec for a cluster that talhelper, topf, talosctl or Terraform manages now
    #[command(
        after_help = "Examples:\n  ichor import talhelper talos/ -o home\n  ichor import talosctl configs/ -o home"
    )]
    Import(Import),

    /// Find every problem in the spec, its patches and the resulting configs
    #[command(after_help = "Example:\n  ichor check --json")]
    Check,

    /// Name the root cause in anyone's files, or the first broken link of a live cluster
    #[command(after_help = "Examples:\n  ichor doctor\n  ichor doctor manifests/\n  \
        ichor doctor cluster-template.yaml --var NAMESPACE=lab --markdown\n  ichor doctor --cluster lab -n guests\n  \
        ichor doctor --talosconfig ~/.talos/config")]
    Doctor(Doctor),

    /// Write the machine configs, a talosconfig and the schematics
    #[command(after_help = "Example:\n  ichor render -o /tmp/configs")]
    Render {
        /// Where to write [default: rendered/, beside the spec]
        #[arg(short, long, value_name = "DIR", value_parser = values::local_folder())]
        output: Option<PathBuf>,

        /// Replace files there even if ichor did not write them for this cluster
        #[arg(long)]
        force: bool,

        /// With the provider capi: write a clusterctl template, and nothing else
        #[arg(long)]
        template: bool,
    },

    /// Show the machines that wait in maintenance mode, with their disks and links
    #[command(after_help = "Example:\n  ichor discover 192.168.1.0/24 --yaml")]
    Discover {
        /// Addresses, names or subnets; at most 1,024 addresses in all
        #[arg(required = true, value_name = "ADDRESS|CIDR")]
        targets: Vec<String>,

        /// Print entries to paste under a pool's `nodes`
        #[arg(long, conflicts_with = "json")]
        yaml: bool,
    },

    /// Show what `up` would do
    #[command(after_help = "Examples:\n  ichor plan --exit-code\n  ichor plan --against clusterconfig/")]
    Plan {
        #[command(flatten)]
        goal: Goal,

        /// Exit with 3 if there are changes to make
        #[arg(long)]
        exit_code: bool,

        /// Ask no node, and compare with the machine configs in this folder or file
        #[arg(long, value_name = "DIR", conflicts_with_all = ["replace", "bootstrap"])]
        against: Option<PathBuf>,
    },

    /// Make the cluster match the spec
    #[command(after_help = "Examples:\n  ichor up\n  ichor up --pool wk --yes\n  ichor up --prune")]
    Up {
        #[command(flatten)]
        goal: Goal,

        #[command(flatten)]
        pace: Pace,
    },

    /// Show how each node is
    #[command(after_help = "Example:\n  ichor status --pool cp")]
    Status(Selection),

    /// Destroy the cluster: delete its VMs and all their disks, or reset its bare-metal nodes
    ///
    /// Virtual machines are deleted with all their disks, data disks included. Bare-metal nodes go back to maintenance
    /// mode, with STATE and EPHEMERAL wiped: that is etcd and all else under /var. The plan lists the
    /// PersistentVolumes that are lost.
    #[command(after_help = "Example:\n  ichor down")]
    Down(Pace),

    /// Reboot nodes, each drained and in its turn
    #[command(after_help = "Examples:\n  ichor reboot --node wk1\n  ichor reboot --pool wk --yes")]
    Reboot {
        #[command(flatten)]
        selection: Selection,

        /// Take nodes down with their pods on them
        #[arg(long)]
        no_drain: bool,

        #[command(flatten)]
        pace: Pace,
    },

    /// Write a checked, encrypted snapshot of etcd
    #[command(after_help = "Example:\n  ichor backup -o /mnt/nas/home.snapshot.age")]
    Backup {
        /// A new file, a folder, or `-` for standard output [default: backups/, beside the spec]
        #[arg(short, long, value_name = "PATH", value_parser = values::local_path())]
        output: Option<PathBuf>,
    },

    /// Rebuild etcd from a snapshot, or from a surviving control plane after the quorum is lost
    #[command(
        after_help = "Examples:\n  ichor restore\n  ichor restore backups/home-20260301T120000.000Z.snapshot.age"
    )]
    Restore {
        /// A file that `ichor backup` or `talosctl etcd snapshot` wrote [default: the newest survivor's data]
        snapshot: Option<PathBuf>,

        /// Set this member up anew too; blank control planes need no naming
        #[arg(long, value_name = "NODE", value_delimiter = ',')]
        replace: Vec<String>,

        /// Restore on this control plane, on your word that those which do not answer are gone for good
        #[arg(long, value_name = "NODE")]
        bootstrap: Option<String>,

        /// Agree to losing the PersistentVolumes that live only on this node; may be repeated
        #[arg(long, value_name = "NODE", value_delimiter = ',')]
        discard_data: Vec<String>,

        #[command(flatten)]
        pace: Pace,
    },

    /// Print an administrator's kubeconfig
    #[command(after_help = "Examples:\n  ichor kubeconfig --merge\n  ichor kubeconfig --ttl 8h -o ci.kubeconfig")]
    Kubeconfig(Issue),

    /// Print a talosconfig, with endpoints and nodes filled in
    #[command(after_help = "Example:\n  ichor talosconfig --role reader --ttl 30d -o reader.talosconfig")]
    Talosconfig {
        #[command(flatten)]
        issue: Issue,

        /// admin, operator, reader or etcd:backup
        #[arg(long, default_value = "admin")]
        role: TalosRole,
    },

    /// Print the variables that point kubectl and talosctl at this cluster
    #[command(after_help = "Examples:\n  eval \"$(ichor env)\"\n  ichor env --shell fish | source")]
    Env {
        #[arg(long, value_enum, default_value = "sh")]
        shell: Shell,
    },

    /// Run a command with this cluster's credentials
    #[command(after_help = "Example:\n  ichor exec -- kubectl get nodes")]
    Exec {
        #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
        command: Vec<OsString>,
    },

    /// Keep local ports open to a cluster that cannot be dialled from here
    #[command(after_help = "Example:\n  ichor tunnel --kubernetes-port 6443")]
    Tunnel(LocalPorts),

    /// Print what a virtual machine has written to its serial console
    #[command(after_help = "Example:\n  ichor console lab-cp-1")]
    Console { node: String },

    /// List the spec's nodes, with all that they inherit
    #[command(after_help = "Example:\n  ichor nodes --json")]
    Nodes(Selection),

    /// Print where each pool's ISO, disk image, PXE script and installer are
    #[command(after_help = "Example:\n  ichor image --pool cp --register")]
    Image {
        #[command(flatten)]
        selection: Selection,

        /// Also send the schematics to the Image Factory, which has no images for one that it has never seen
        #[arg(long)]
        register: bool,
    },

    /// Print the spec's JSON Schema, for editors
    #[command(after_help = "Example:\n  ichor schema > cluster.schema.json")]
    Schema,

    /// Tell the mechanism behind a finding, or list all codes
    #[command(after_help = "Example:\n  ichor explain member-is-blank")]
    Explain { code: Option<String> },

    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(ichor completions bash)")]
    Completions { shell: clap_complete::Shell },

    /// Write the manual pages
    #[command(after_help = "Example:\n  ichor man ~/.local/share/man/man1")]
    Man {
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
