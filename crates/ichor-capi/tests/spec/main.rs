//! Specs with this provider, loaded and rendered.

mod capi;
#[path = "../../../ichor-spec/tests/spec/support.rs"]
mod support;

use std::sync::LazyLock;

use ichor_spec::Providers;
use support::*;

static PROVIDERS: LazyLock<Providers> = LazyLock::new(|| Providers::new([&ichor_capi::KIND, &ichor_kubevirt::KIND]));
