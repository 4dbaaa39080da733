//! Only what is this cluster's is touched, and only what was seen is reported as done.

mod names;
