//! Sizes in bytes, and conditions on them.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

/// A number of bytes. `4G` and `4GB` are decimal; `4Gi` and `4GiB` are binary.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ByteSize(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected a size like {0}")]
pub struct InvalidSize(&'static str);

/// Largest first, and spelled as in CEL.
pub(super) const UNITS: [(&str, u64); 12] = [
    ("EiB", 1 << 60),
    ("EB", 1000_u64.pow(6)),
    ("PiB", 1 << 50),
    ("PB", 1000_u64.pow(5)),
    ("TiB", 1 << 40),
    ("TB", 1000_u64.pow(4)),
    ("GiB", 1 << 30),
    ("GB", 1000_u64.pow(3)),
    ("MiB", 1 << 20),
    ("MB", 1000_u64.pow(2)),
    ("KiB", 1 << 10),
    ("kB", 1000),
];

impl ByteSize {
    pub const fn mib(count: u32) -> Self {
        Self((count as u64) << 20)
    }

    pub const fn gib(count: u32) -> Self {
        Self((count as u64) << 30)
    }

    pub const fn bytes(self) -> u64 {
        self.0
    }

    /// The size as a whole number of the largest unit that divides it.
    pub(super) fn in_whole_units(self) -> Option<(u64, &'static str)> {
        let (unit, factor) =
            UNITS.into_iter().find(|&(_, factor)| self.0 >= factor && self.0.is_multiple_of(factor))?;
        Some((self.0 / factor, unit))
    }
}

impl FromStr for ByteSize {
    type Err = InvalidSize;

    fn from_str(text: &str) -> Result<Self, InvalidSize> {
        const INVALID: InvalidSize = InvalidSize("4GiB or 500GB");
        let text = text.trim();
        let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.' && c != ',').unwrap_or(text.len());
        let (number, unit) = text.split_at(digits);
        let unit = unit.trim_start();
        let unit = unit.strip_suffix(['b', 'B']).unwrap_or(unit);
        let named = UNITS.into_iter().find(|(name, _)| name.trim_end_matches('B').eq_ignore_ascii_case(unit));
        let factor = if unit.is_empty() { 1 } else { named.ok_or(INVALID)?.1 };
        // Talos multiplies in floating point and truncates, and `==` in a selector must agree with it.
        let bytes = number.replace(',', "").parse::<f64>().map_err(|_| INVALID)? * factor as f64;
        if bytes < u64::MAX as f64 { Ok(Self(bytes as u64)) } else { Err(INVALID) }
    }
}

/// For display: exact if that is short, otherwise rounded to decimal units.
impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimal = UNITS.into_iter().find(|&(unit, factor)| !unit.contains('i') && self.0 >= factor);
        f.pad(&match (self.in_whole_units(), decimal) {
            (Some((count, unit)), _) if count < 1024 => format!("{count} {unit}"),
            (_, Some((unit, factor))) => {
                let count = self.0 as f64 / factor as f64;
                format!("{count:.*} {unit}", usize::from(count < 10.0))
            }
            (_, None) => format!("{} B", self.0),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    AtLeast,
    AtMost,
    Above,
    Below,
    Equal,
}

impl Comparison {
    /// A longer symbol comes before its own prefix, so that `>=` is tried before `>`.
    pub(super) const ALL: [Self; 5] = [Self::AtLeast, Self::AtMost, Self::Above, Self::Below, Self::Equal];

    pub(super) fn symbol(self) -> &'static str {
        match self {
            Self::AtLeast => ">=",
            Self::AtMost => "<=",
            Self::Above => ">",
            Self::Below => "<",
            Self::Equal => "==",
        }
    }

    pub(super) fn holds(self, order: Ordering) -> bool {
        match self {
            Self::AtLeast => order.is_ge(),
            Self::AtMost => order.is_le(),
            Self::Above => order.is_gt(),
            Self::Below => order.is_lt(),
            Self::Equal => order.is_eq(),
        }
    }
}

/// The `size` of a disk selector, such as `>= 100GB`. A bare size must match to the byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SizeCondition {
    pub comparison: Comparison,
    pub size: ByteSize,
}

impl SizeCondition {
    pub fn holds(self, size: ByteSize) -> bool {
        self.comparison.holds(size.cmp(&self.size))
    }
}

impl FromStr for SizeCondition {
    type Err = InvalidSize;

    fn from_str(text: &str) -> Result<Self, InvalidSize> {
        let text = text.trim();
        let (comparison, size) = Comparison::ALL
            .into_iter()
            .find_map(|comparison| Some((comparison, text.strip_prefix(comparison.symbol())?)))
            .unwrap_or((Comparison::Equal, text));
        let size = size.parse().map_err(|_| InvalidSize("\">= 100GB\" or \"< 2TiB\""))?;
        Ok(Self { comparison, size })
    }
}

/// Exact, and as Talos reads it.
impl fmt::Display for SizeCondition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, unit) = self.size.in_whole_units().unwrap_or((self.size.0, "B"));
        write!(f, "{} {count}{unit}", self.comparison.symbol())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_talos_reads_them() {
        for (text, bytes, shown) in [
            ("4G", 4_000_000_000, "4 GB"),
            ("4Gi", 4 << 30, "4 GiB"),
            (" 4 gib", 4 << 30, "4 GiB"),
            ("1.5TB", 1_500_000_000_000, "1.5 TB"),
            ("500,107,862,016", 500_107_862_016, "500 GB"),
            ("512b", 512, "512 B"),
            ("0", 0, "0 B"),
        ] {
            assert_eq!(text.parse(), Ok(ByteSize(bytes)), "{text}");
            assert_eq!(ByteSize(bytes).to_string(), shown);
        }
        for text in ["", "GB", "-1G", "4X", "4iB", "4GBB", "1.2.3", "1e3", "16EiB", "50%", "4é"] {
            assert!(text.parse::<ByteSize>().is_err(), "{text}");
        }
    }

    #[test]
    fn conditions_compare_to_the_byte() {
        for (text, exact, holds) in [
            (">=1kB", ">= 1kB", [false, true, true]),
            ("<= 1000", "<= 1kB", [true, true, false]),
            ("> 1K", "> 1kB", [false, false, true]),
            ("< 1001", "< 1001B", [true, true, false]),
            ("1kb", "== 1kB", [false, true, false]),
        ] {
            let condition: SizeCondition = text.parse().unwrap();
            assert_eq!([999, 1000, 1001].map(|size| condition.holds(ByteSize(size))), holds, "{text}");
            assert_eq!(condition.to_string(), exact);
            assert_eq!(exact.parse(), Ok(condition));
        }
        assert!(["= 1GB", "=> 1GB", "!= 1GB", ">"].iter().all(|text| text.parse::<SizeCondition>().is_err()));
    }
}
