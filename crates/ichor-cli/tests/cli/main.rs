//! The real binary, run as a user runs it. Whatever dials does so in a private network, against stand-in nodes.

mod addons;
mod capi;
mod changes;
mod credentials;
mod docs;
mod doctor;
mod down;
mod evidence;
mod examining;
mod examples;
mod hardware;
mod host_doctor;
mod identity;
mod import;
mod init;
mod kubevirt;
mod libvirt;
mod live_doctor;
mod offline;
mod project;
mod real_cluster;
mod resume;
mod safety;
mod secrecy;
mod terminal;
mod upkeep;
