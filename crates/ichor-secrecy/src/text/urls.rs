//! Credentials in URLs: before the host, in the query, and in the path of a webhook.

use super::{Spans, span_of, until};
use crate::names::{Hint, hint};
use crate::values::{could_be_secret, is_reference, looks_like_password};

/// The rest of such a URL is the only credential that is needed to post to it.
const WEBHOOKS: [&str; 12] = [
    "hooks.slack.com/",
    "/api/webhooks/",
    "/api/webhook/",
    "api.telegram.org/bot",
    "hc-ping.com/",
    "webhook.office.com/",
    "outlook.office.com/webhook/",
    "/api/push/",
    "hooks.zapier.com/",
    "events.pagerduty.com/integration/",
    "nosnch.in/",
    "/api/v1/heartbeat/",
];

const ACCOUNT_SCHEMES: [&str; 12] =
    ["ssh", "ssh2", "tcp", "tls", "ftp", "rsync", "smb", "git", "postgres", "postgresql", "mysql", "mongodb"];

pub(super) fn find(text: &str, spans: &mut Spans) {
    if !text.contains(['@', '/']) {
        return;
    }
    for word in text.split(|character: char| character.is_whitespace() || character == '"' || character == '`') {
        let mut parts = word.split("://");
        let mut before = parts.next().unwrap_or(word);
        let mut found = Vec::from_iter(bare_user_info(before));
        for rest in parts {
            found.extend(user_info(before, rest));
            found.extend(query_values(rest));
            found.extend(WEBHOOKS.iter().find_map(|start| Some(rest.split_once(start)?.1)));
            before = rest;
        }
        spans.extend(found.into_iter().filter(|part| !is_reference(part)).map(|part| span_of(text, part)));
    }
}

/// `rest` is what follows `://`, and `before` ends in the scheme.
fn user_info<'a>(before: &str, rest: &'a str) -> Option<&'a str> {
    let authority = until(rest, |character| character == '/');
    // People do not escape the `/` or `@` in a password. But `host:5000/name@sha256:` has no password.
    let has_password = !authority.starts_with('[')
        && authority.split_once(':').is_some_and(|(_, port)| {
            !until(port, |it| "?#,')".contains(it))
                .trim_end_matches([':', '.'])
                .bytes()
                .all(|byte| byte.is_ascii_digit())
        });
    let user_info = match authority.rsplit_once('@') {
        Some((user_info, host)) if !has_password || host.contains('.') || !rest[authority.len()..].contains('@') => {
            user_info
        }
        _ if has_password => rest.rsplit_once('@')?.0,
        _ => return None,
    };
    match user_info.split_once(':') {
        Some((user, password)) => (!is_reference(password) || looks_like_password(user)).then_some(user_info),
        // A lone user is an account for SSH and for databases, and a token for HTTP and for notification services.
        None if ACCOUNT_SCHEMES.iter().any(|scheme| before.ends_with(scheme)) => {
            looks_like_password(user_info).then_some(user_info)
        }
        None => (user_info != "git" && !authority.ends_with("@dev.azure.com")).then_some(user_info),
    }
}

/// `user:password@host` without a scheme, as proxies and Go's database drivers take it.
fn bare_user_info(word: &str) -> Option<&str> {
    let (user_info, host) = word.rsplit_once('@')?;
    let (user, password) = user_info.split_once(':')?;
    let user = user.rsplit(['=', '\'', '[', '(']).next().unwrap_or(user);
    let is_user =
        !user.is_empty() && !user.contains('/') && !["mailto", "system", "user", "group", "oidc"].contains(&user);
    let is_host = host.starts_with(|first: char| first.is_ascii_alphanumeric()) && !host.starts_with("sha256:");
    let has_port = host.contains(':') || host.contains('(');
    // An identity such as `keycloak:me@example.com` has the same shape.
    let is_login = has_port || (is_user && looks_like_password(password));
    (is_host && is_login && could_be_secret(password)).then_some(password)
}

fn query_values(url: &str) -> impl Iterator<Item = &str> {
    let query = url.split_once('?').map_or("", |(_, query)| query);
    query.split(['&', '?']).filter_map(|parameter| {
        let (name, value) = parameter.split_once('=')?;
        let is_secret = hint(name) > Hint::None || name == "code";
        (is_secret && could_be_secret(value)).then_some(value)
    })
}
