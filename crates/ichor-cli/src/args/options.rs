//! The flags that stand together, for one command or for several.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;

use super::values::{assignment, duration, local_folder, local_path, object_name};

#[derive(clap::Args)]
pub(crate) struct Init {
    /// The project's folder, made if need be [default: here]
    #[arg(value_parser = local_folder())]
    pub(crate) dir: Option<PathBuf>,

    /// Where the machines come from
    #[arg(long, value_enum, default_value = "metal")]
    pub(crate) provider: crate::providers::Provider,

    /// The cluster's name [default: the folder's]
    #[arg(long)]
    pub(crate) name: Option<String>,

    /// Write the machines that wait at these addresses or subnets into the spec
    #[arg(long, value_name = "ADDRESS|CIDR", value_delimiter = ',')]
    pub(crate) discover: Vec<String>,
}

#[derive(clap::Args)]
pub(crate) struct Doctor {
    /// Manifests, patches or machine configs to examine together; `-` is standard input [default: the spec's live cluster]
    #[arg(value_name = "FILE|DIR|-", conflicts_with_all = ["guest", "talosconfig"])]
    pub(crate) files: Vec<PathBuf>,

    /// The value of a template's ${NAME}; may be repeated [default: from the environment]
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = assignment, requires = "files")]
    pub(crate) variables: Vec<(String, String)>,

    /// Examine this Cluster of Cluster API, with no spec
    #[arg(long, value_name = "NAME", group = "guest", value_parser = object_name)]
    pub(crate) cluster: Option<String>,

    /// Examine this VirtualMachine of KubeVirt, with no spec
    #[arg(long, value_name = "NAME", group = "guest", value_parser = object_name)]
    pub(crate) vm: Option<String>,

    /// The namespace of that Cluster or VM [default: default]
    #[arg(short, long, requires = "guest", value_parser = object_name)]
    pub(crate) namespace: Option<String>,

    /// The kubeconfig of the cluster that hosts it [default: as for kubectl]
    #[arg(long, value_name = "FILE", requires = "guest")]
    pub(crate) kubeconfig: Option<PathBuf>,

    /// The context in that kubeconfig [default: the current one]
    #[arg(long, value_name = "NAME", requires = "guest")]
    pub(crate) context: Option<String>,

    /// Examine the cluster of this talosconfig, with no spec; with --cluster or --vm, only its credentials are used
    #[arg(long, value_name = "FILE")]
    pub(crate) talosconfig: Option<PathBuf>,

    /// Print a report to paste into a bug thread; it quotes no line and no secret
    #[arg(long, conflicts_with = "json")]
    pub(crate) markdown: bool,
}

#[derive(clap::Args)]
pub(crate) struct Import {
    #[arg(value_enum)]
    pub(crate) tool: OldTool,

    /// The project's folder or its main file. It is not changed
    pub(crate) path: PathBuf,

    /// The folder for the spec, made if need be. Nothing in it is replaced
    #[arg(short, long, value_name = "DIR", value_parser = local_folder())]
    pub(crate) output: PathBuf,

    /// talhelper's or topf's secrets bundle [default: where that tool looks]
    #[arg(long, value_name = "FILE")]
    pub(crate) secrets: Option<PathBuf>,

    /// A file of talhelper's variables; may be repeated [default: the talenv files]
    #[arg(long = "env-file", value_name = "FILE")]
    pub(crate) env_files: Vec<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum OldTool {
    /// talconfig.yaml, with its talenv and talsecret files
    Talhelper,
    /// topf.yaml, with its folders of patches
    Topf,
    /// Machine configs, or what `talosctl get machineconfig -o yaml` prints
    Talosctl,
    /// A state file, or the .tfvars of the libvirt module
    #[value(alias = "opentofu")]
    Terraform,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Shell {
    /// Also bash and zsh
    #[value(alias = "bash", alias = "zsh")]
    Sh,
    Fish,
}

#[derive(clap::Args, Default)]
pub(crate) struct Selection {
    /// Only this node; may be repeated
    #[arg(long = "node", value_name = "NODE", value_delimiter = ',')]
    pub(crate) nodes: Vec<String>,

    /// Only this pool's nodes; may be repeated
    #[arg(long = "pool", value_name = "POOL", value_delimiter = ',')]
    pub(crate) pools: Vec<String>,
}

/// What `plan` and `up` aim at.
#[derive(clap::Args, Default)]
pub(crate) struct Goal {
    #[command(flatten)]
    pub(crate) selection: Selection,

    /// Set this dead member up anew, on a blank machine at its address or a new virtual one
    #[arg(long, value_name = "NODE", value_delimiter = ',')]
    pub(crate) replace: Vec<String>,

    /// Found etcd on this control plane, on your word that those which do not answer hold no data
    #[arg(long, value_name = "NODE")]
    pub(crate) bootstrap: Option<String>,

    /// Remove the nodes that the spec no longer names, and reset or delete their machines
    #[arg(long)]
    pub(crate) prune: bool,

    /// Agree to losing the PersistentVolumes that live only on this node; may be repeated
    #[arg(long, value_name = "NODE", value_delimiter = ',')]
    pub(crate) discard_data: Vec<String>,

    /// Go back to the spec's versions where nodes run newer ones
    #[arg(long)]
    pub(crate) allow_downgrade: bool,

    /// Take nodes down with their pods on them
    #[arg(long)]
    pub(crate) no_drain: bool,

    /// Take no snapshot of etcd before an upgrade, or before a control plane is removed
    #[arg(long)]
    pub(crate) no_backup: bool,

    /// Show secrets in diffs, and the free text that only the cluster has
    #[arg(long)]
    pub(crate) show_secrets: bool,
}

#[derive(clap::Args)]
pub(crate) struct Pace {
    /// Agree to erasing, rebooting and resetting without being asked
    #[arg(short, long)]
    pub(crate) yes: bool,

    /// How long any one wait may last, such as 90s or 30m [default: 1 to 30 minutes, by what is waited for]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub(crate) timeout: Option<Duration>,
}

#[derive(clap::Args)]
pub(crate) struct LocalPorts {
    /// On KubeVirt, the local port for the Kubernetes API [default: a free one]
    #[arg(long, value_name = "PORT")]
    pub(crate) kubernetes_port: Option<u16>,

    /// On KubeVirt, the local port for the Talos API [default: a free one]
    #[arg(long, value_name = "PORT")]
    pub(crate) talos_port: Option<u16>,

    /// How to print the variables
    #[arg(long, value_enum, default_value = "sh")]
    pub(crate) shell: Shell,
}

/// How a client certificate is issued, and where it goes.
#[derive(clap::Args)]
pub(crate) struct Issue {
    /// How long it is valid, such as 8h or 30d
    #[arg(long, value_name = "DURATION", default_value = "365d", value_parser = duration)]
    pub(crate) ttl: Duration,

    /// Write it to this file, which only you can read; `-` is standard output
    #[arg(short, long, value_name = "FILE", value_parser = local_path())]
    pub(crate) output: Option<PathBuf>,

    /// Add it to your usual file, or to the one given with -o, as the current context
    #[arg(long)]
    pub(crate) merge: bool,

    /// Replace the file even if ichor did not write it for this cluster
    #[arg(long, requires = "output", conflicts_with = "merge")]
    pub(crate) force: bool,
}
