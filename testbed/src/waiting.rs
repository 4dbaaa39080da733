//! Waiting in a test, with a deadline that only a hang reaches.

use std::thread;
use std::time::{Duration, Instant};

/// Waits for `condition`. It panics after three minutes, which only a hang should reach.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    poll(what, || condition().then_some(()));
}

#[track_caller]
pub(crate) fn poll<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(180), "gave up waiting for {what}");
        thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(250)));
    }
}
