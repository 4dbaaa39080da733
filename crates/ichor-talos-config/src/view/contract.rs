//! Which contract a config was generated for.

use std::ops::RangeInclusive;

use crate::{Config, Minor};

impl Config {
    /// The known contracts that this config could have been generated for.
    ///
    /// Only fields that a patch is unlikely to add or remove are considered. That distinguishes just three ranges: what
    /// changed in 1.7, 1.8 and 1.13 is exactly what people patch, so a narrower answer would often be wrong.
    pub fn contracts(&self) -> RangeInclusive<Minor> {
        let has = |path| self.at(path).is_some();
        let from_14 = self.single("KubeAPIServerCAConfig").is_some() && self.single("KubeClusterConfig").is_some();
        let from_12 = has("machine.install.grubUseUKICmdline") || self.single("HostnameConfig").is_some();
        let to_11 = has("machine.features.rbac") || has("machine.features.apidCheckExtKeyUsage");
        let (oldest, newest) = match (from_14, from_12, to_11) {
            (true, ..) => (14, 14),
            (_, true, false) => (12, 13),
            (_, false, true) => (6, 11),
            // Patches have added or removed a marker, and there is no telling which.
            _ => (6, 13),
        };
        Minor::v1(oldest)..=Minor::v1(newest)
    }
}
