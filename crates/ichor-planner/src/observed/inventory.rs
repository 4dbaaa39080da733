//! The provider's inventory.

use std::sync::Arc;

use ichor_spec::Host;

use crate::provider::ProviderState;

#[derive(Clone, Debug, Default)]
pub struct Inventory {
    /// Where this cluster's machines may answer.
    pub addresses: Vec<Host>,
    /// `None` on bare metal, where there is no provider to ask.
    pub state: Option<Arc<dyn ProviderState>>,
}
