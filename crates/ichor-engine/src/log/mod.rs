//! What the engine writes to the log, besides its calls to Talos: the planner itself stays silent.

mod decisions;
mod observations;
mod requests;

pub(crate) use decisions::{DecisionLog, step_ended, step_started};
pub(crate) use observations::ObservationLog;
pub use requests::LogRequests;
pub(crate) use requests::send_http;
