//! API tokens and their privileges.

use std::collections::{BTreeMap, BTreeSet};

use super::request::{Refusal, Request};
use super::{Datacenter, Proxmox};

/// The token that has every privilege.
pub(super) const ROOT: &str = "root@pam!tk";

#[derive(Default)]
pub(super) struct Access {
    roles: BTreeMap<String, BTreeSet<String>>,
    /// By the user or token, and the path.
    grants: BTreeMap<(String, String), BTreeSet<String>>,
    pub(super) pools: BTreeSet<String>,
}

impl Access {
    /// Every token has the same secret.
    pub(super) fn authenticate(&self, headers: &http::HeaderMap) -> Result<String, Refusal> {
        let login = headers.get("authorization").and_then(|it| it.to_str().ok()?.strip_prefix("PVEAPIToken="));
        match login.and_then(|login| login.split_once('=')) {
            Some((id, secret)) if Proxmox::TOKEN.ends_with(&format!("={secret}")) => Ok(id.to_owned()),
            _ => Err(Refusal::plain(401, "Authentication failed!", "")),
        }
    }

    /// Privileges are inherited down a path, until a grant further down replaces them.
    fn of(&self, holder: &str, path: &str) -> BTreeSet<String> {
        let mut above = std::path::Path::new(path).ancestors();
        let grant = above.find_map(|it| self.grants.get(&(holder.to_owned(), it.to_str()?.to_owned())));
        grant.cloned().unwrap_or_default()
    }
}

impl Datacenter {
    /// Runs a line such as `pveum acl modify /vms --roles R --tokens 'T'`.
    #[track_caller]
    pub fn pveum(&mut self, line: &str) {
        let words: Vec<&str> = line.split_whitespace().map(|word| word.trim_matches('\'')).collect();
        let access = &mut self.access;
        match words[..] {
            ["pveum", "pool", "add", name] => assert!(access.pools.insert(name.to_owned()), "the pool exists"),
            // Proxmox refuses to add a role twice, and the line after it runs all the same.
            ["pveum", "role", "add", name, "--privs", privileges] => {
                access.roles.entry(name.to_owned()).or_insert(privileges.split(',').map(str::to_owned).collect());
            }
            ["pveum", "acl", "modify", path, "--roles", role, ref holders @ ..] => {
                for holder in holders.iter().filter(|word| !["--users", "--tokens"].contains(word)) {
                    let grant = access.grants.entry(((*holder).to_owned(), path.to_owned())).or_default();
                    grant.extend(access.roles[role].iter().cloned());
                }
            }
            _ => panic!("the stand-in does not know `{line}`"),
        }
    }

    /// Gives a token and its user these privileges, separated by commas, in place of those that they have at the path.
    pub fn grant(&mut self, token: &str, path: &str, privileges: &str) {
        for holder in [token, token.split('!').next().unwrap_or_default()] {
            let all = privileges.split(',').map(str::to_owned).collect();
            self.access.grants.insert((holder.to_owned(), path.to_owned()), all);
        }
    }

    /// Makes [`Proxmox::TOKEN`] an administrator.
    pub fn grant_everything(&mut self) {
        let all = "VM.Allocate,VM.Audit,VM.PowerMgmt,VM.Config.CDROM,VM.Config.CPU,VM.Config.Disk,VM.Config.HWType,\
                   VM.Config.Memory,VM.Config.Network,VM.Config.Options,Pool.Audit,Datastore.AllocateSpace,\
                   Datastore.AllocateTemplate,Datastore.Audit,SDN.Use,Mapping.Use,Sys.AccessNetwork,Sys.Audit,Sys.Modify";
        self.grant("ichor@pve!ichor", "/", all);
    }

    /// A token has what both it and its user have. A VM's pool counts as a path above it.
    pub(super) fn privileges(&self, token: &str, path: &str) -> BTreeSet<String> {
        let vm = path.strip_prefix("/vms/").and_then(|id| self.vms.get(&id.parse().ok()?));
        let pool = vm.and_then(|vm| vm.pool.as_ref()).map(|pool| format!("/pool/{pool}"));
        let of = |holder: &str| -> BTreeSet<String> {
            pool.as_deref().into_iter().chain([path]).flat_map(|path| self.access.of(holder, path)).collect()
        };
        &of(token) & &of(token.split('!').next().unwrap_or_default())
    }

    pub(super) fn may(&self, request: &Request, path: &str, privilege: &str) -> bool {
        request.token == ROOT || self.privileges(&request.token, path).contains(privilege)
    }

    pub(super) fn require(&self, request: &Request, path: &str, privilege: &str) -> Result<(), Refusal> {
        match self.may(request, path, privilege) {
            true => Ok(()),
            false => Err(Refusal::new(403, format!("Permission check failed ({path}, {privilege})"))),
        }
    }

    /// Access to one VLAN is enough to see its bridge.
    pub(super) fn sees_bridge(&self, request: &Request, bridge: &str) -> bool {
        let path = format!("/sdn/zones/localnetwork/{bridge}");
        let below = self.access.grants.keys().map(|(_, path)| path).filter(|it| it.starts_with(&format!("{path}/")));
        below.chain([&path]).any(|path| self.may(request, path, "SDN.Use"))
    }
}
