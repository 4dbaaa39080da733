//! An API token.

use std::fmt;

use ichor_yaml::Node;

/// The name that Proxmox's Terraform provider uses too.
pub(crate) const TOKEN_VARIABLE: &str = "PROXMOX_VE_API_TOKEN";

#[derive(Clone)]
pub(crate) struct Token {
    /// `USER@REALM!NAME`, which is not secret.
    pub(crate) id: String,
    secret: String,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum TokenProblem {
    Missing,
    Malformed,
}

impl Token {
    /// Also makes every message and log hide the secret from now on.
    pub(super) fn parse(text: &str) -> Result<Self, TokenProblem> {
        let text = text.trim();
        let text = text.strip_prefix("PVEAPIToken=").unwrap_or(text);
        let (id, secret) = text.rsplit_once('=').unwrap_or(("", text));
        ichor_secrecy::hide(&mut Node::from(secret));
        if text.is_empty() {
            return Err(TokenProblem::Missing);
        }
        let has_all_parts = id.rsplit_once('!').is_some_and(|(user, name)| user.contains('@') && !name.is_empty());
        let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic() && !b"'\"\\".contains(&byte));
        if !has_all_parts || !is_plain || secret.is_empty() {
            return Err(TokenProblem::Malformed);
        }
        Ok(Self { id: id.to_owned(), secret: secret.to_owned() })
    }

    pub(crate) fn user(&self) -> &str {
        self.id.rsplit_once('!').map_or(&self.id, |(user, _)| user)
    }

    /// The value of the `Authorization` header.
    pub(crate) fn header(&self) -> String {
        format!("PVEAPIToken={}={}", self.id, self.secret)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id.fmt(f)
    }
}
