//! The keys of `gates` and `backup`.

use super::Key;
use super::Shape::{Formatted, Int, List, OneOrList, Text};
use super::formats::{Format, PATH, ensure};
use crate::rollout::BucketPath;

pub(super) static GATE: &[Key] = &[
    Key::new("command", List(&Text), "A program and its arguments. The gate passes if it exits with status 0."),
    Key::new("apiVersion", Text, "The API version of the objects to check, such as `ceph.rook.io/v1`."),
    Key::new("kind", Text, "The kind of the objects to check, such as `CephCluster`."),
    Key::new("namespace", Text, "The namespace of the objects to check. Default: all namespaces."),
    Key::new("name", Text, "The name of the object to check. Default: every object of that kind."),
    Key::new("condition", Text, "A status condition that must be `True`, such as `Available`."),
    Key::new("field", Text, "The field to check instead of a `condition`, such as `status.ceph.health`."),
    Key::new("equals", OneOrList(&Text), "The values of `field` that pass the gate."),
];

pub(super) static BACKUP: &[Key] = &[
    Key::new("folder", Formatted(&FOLDER), "The directory for etcd snapshots. Default: `backups`."),
    Key::new(
        "to",
        Formatted(&BUCKET),
        "An S3 bucket and prefix that `ichor backup` uploads to instead, such as `s3://backups/etcd`.",
    ),
    Key::new(
        "keep",
        Int(1, 100_000),
        "How many of this cluster's snapshots `ichor backup` keeps. Default: all of them.",
    ),
    Key::new(
        "recipients",
        OneOrList(&Formatted(&RECIPIENT)),
        "The age public keys that snapshots are encrypted to. Default: the age recipients of the secrets file, or \
         else your own key.",
    ),
];

static FOLDER: Format = Format {
    what: "a folder",
    check: |text| {
        (PATH.check)(text)?;
        ensure(
            text.split('/').all(|part| part != ".ichor"),
            "choose a directory outside `.ichor`, which can be deleted at any time",
        )
    },
};

static BUCKET: Format =
    Format { what: "an S3 URL", check: |text| text.parse::<BucketPath>().map(drop).map_err(str::to_owned) };

static RECIPIENT: Format = Format {
    what: "an age public key",
    check: |text| ensure(ichor_sops::is_recipient(text), "write the `age1...` line that `age-keygen -y` prints"),
};
