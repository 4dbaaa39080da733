//! Only what is this cluster's is touched, and only what was seen is reported as done.

mod down;
mod endpoint;
mod host;
mod init;
mod names;
mod network;
mod open_files;
mod released;
mod snapshots;
