//! The stand-in against real talosctl and kubectl, and ichor's Talos client against the stand-in.

mod client;
mod cluster;
mod documents;
mod faults;
mod host;
mod kubernetes;
mod promises;
mod proxmox;
mod reset;
mod survey;
mod talosctl;
