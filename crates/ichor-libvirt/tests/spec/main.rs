//! Specs with this provider, loaded and rendered.

mod libvirt;
#[path = "../../../ichor-spec/tests/spec/support.rs"]
mod support;

use std::sync::LazyLock;

use ichor_spec::Providers;
use support::*;

static PROVIDERS: LazyLock<Providers> = LazyLock::new(|| Providers::new([&ichor_libvirt::KIND]));
