//! Hints for the commands and flags that people know from other tools.

use clap::error::{ContextKind, ContextValue, ErrorKind};

const PLAN: &str = "`ichor plan` shows what `ichor up` would do, and changes nothing";

fn for_command(word: &str) -> Option<&'static str> {
    Some(match word {
        "apply" | "create" | "sync" | "bootstrap" | "start" => "`ichor up` makes the cluster match the spec",
        "diff" => PLAN,
        "validate" | "lint" => "`ichor check` validates the spec and its patches, offline",
        "upgrade" | "upgrade-k8s" => "change `talos.version` or `kubernetes.version` in the spec, and run `ichor up`",
        "destroy" | "delete" | "reset" => {
            "`ichor down` destroys the cluster and its data; `ichor shutdown` only powers it off"
        }
        "stop" | "poweroff" => "`ichor shutdown` powers the cluster off, and keeps its data",
        "dashboard" => "`ichor status --watch` shows a live view",
        "cordon" => "`ichor drain NODE` cordons a node and evicts its pods",
        "rotate-ca" => "`ichor rotate talos-ca kubernetes-ca` rotates both CAs",
        _ => return None,
    })
}

/// Replaces clap's guess by spelling, which offers `restore` for `destroy`.
pub(crate) fn with_hint(mut error: clap::Error) -> clap::Error {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let (command, flag) = (context(ContextKind::InvalidSubcommand), context(ContextKind::InvalidArg));
    let is_command = |name: &str| std::env::args_os().any(|word| word == name);
    let hint = match error.kind() {
        ErrorKind::InvalidSubcommand => for_command(&command),
        ErrorKind::UnknownArgument if flag == "--dry-run" && is_command("up") => Some(PLAN),
        ErrorKind::UnknownArgument if flag == "--dry-run" && is_command("migrate") => {
            Some("without `--write`, `ichor migrate` only shows a diff")
        }
        ErrorKind::UnknownArgument if flag == "--dry-run" => {
            Some("without `--yes`, ichor shows its plan and asks before it erases, reboots or rotates anything")
        }
        ErrorKind::InvalidValue if flag.starts_with("--file") && is_command("logs") => {
            Some("`-f` names the spec; to follow a log, use `--follow`")
        }
        _ => None,
    };
    if let Some(hint) = hint {
        error.remove(ContextKind::SuggestedSubcommand);
        error.remove(ContextKind::SuggestedArg);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![hint.into()]));
    }
    error
}
