//! Stopping nodes at a point in their life.

use std::sync::Arc;

use crate::handle::Node;
use crate::hooks::Point;
use crate::node::{Context, Shared};
use crate::waiting::poll;

/// Keeps nodes at a [`Point`] for as long as it lives.
#[must_use = "a hold ends when it is dropped"]
pub struct Hold {
    shared: Arc<Shared>,
    point: Point,
    id: usize,
}

impl Hold {
    /// A `node` of `None` means any.
    pub(crate) fn new(shared: &Arc<Shared>, node: Option<usize>, point: Point) -> Self {
        Self { id: shared.lock().hooks.add_hold(node, point), point, shared: shared.clone() }
    }

    /// The nodes that have reached the point, in order.
    pub fn arrivals(&self) -> Vec<Node> {
        let node = |index: &usize| Node(Context { shared: self.shared.clone(), index: *index });
        self.shared.lock().hooks.arrivals(self.id).iter().map(node).collect()
    }

    /// Waits, as [`wait_until`](crate::wait_until) does, for the first node to reach the point.
    #[track_caller]
    pub fn wait(&self) -> Node {
        poll(&format!("a node to reach {:?}", self.point), || self.arrivals().into_iter().next())
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.shared.update_all(|world| world.hooks.release(self.id));
    }
}
