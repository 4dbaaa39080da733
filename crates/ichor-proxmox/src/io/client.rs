//! Calls to Proxmox's API, with a token.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ichor_log::{Call, Peer, describe};
use ichor_yaml::Diagnostic;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, RequestBuilder, redirect};
use serde::de::DeserializeOwned;

use super::error::Error;
use super::replies;
use super::tls::Verifier;
use crate::config::{Proxmox, TOKEN_VARIABLE, TokenProblem};
use crate::rules::{TOKEN, UNREACHABLE};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the 30 seconds after which a host gives up on one that it forwards to, so that its reason arrives.
const TIMEOUT: Duration = Duration::from_secs(45);
/// Proxmox closes a connection that has been idle for 5 seconds, and a write that meets the close is lost.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// Proxmox's proxy has three workers.
pub(super) const CALLS_AT_ONCE: usize = 6;
/// Everything else is escaped, since `;` also separates the fields of a form.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(super) struct Client {
    http: reqwest::Client,
    pub(super) url: String,
    verifier: Arc<Verifier>,
    is_token_refused: AtomicBool,
}

/// Text as one segment of a path, or as one value of a query or a form.
pub(super) fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// The path of something on a host.
pub(super) fn on_host(host: &str, rest: &str) -> String {
    format!("/nodes/{}/{rest}", escape(host))
}

impl Client {
    pub(super) fn new(options: &Proxmox) -> Result<Self, Diagnostic> {
        let token = options.token.as_ref().map_err(|problem| without_token(*problem))?;
        let mut login = HeaderValue::try_from(token.header()).map_err(|_| without_token(TokenProblem::Malformed))?;
        login.set_sensitive(true);
        let verifier = Verifier::new(&options.trust)?;
        let failed =
            |error: &dyn std::error::Error| UNREACHABLE.finding(format!("cannot set up TLS: {}", describe(error)));
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(verifier.client_config().map_err(|error| failed(&error))?)
            .default_headers(HeaderMap::from_iter([(AUTHORIZATION, login)]))
            .redirect(redirect::Policy::none())
            .http1_only()
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build()
            .map_err(|error| failed(&error))?;
        let url = options.url.as_ref().map(|url| url.as_str().trim_end_matches('/').to_owned()).unwrap_or_default();
        Ok(Self { http, url, verifier, is_token_refused: AtomicBool::new(false) })
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.send(self.request(Method::GET, path), Call::poll(Peer::Http, format!("Proxmox GET {path}"))).await
    }

    /// Sends a form, and returns the ID of the task that Proxmox has started for it, if any.
    pub(super) async fn write(
        &self,
        method: Method,
        path: &str,
        form: &[(&str, &str)],
    ) -> Result<Option<String>, Error> {
        // A patch's value is free text, so only the names are logged.
        let names: Vec<&str> = form.iter().map(|(name, _)| *name).collect();
        let call =
            Call::start(Peer::Http, format!("Proxmox {method} {path} {}", names.join(" ")).trim_end().to_owned());
        let mut request = self.request(method.clone(), path);
        // Proxmox refuses a DELETE with a body.
        if method != Method::DELETE {
            let fields: Vec<String> =
                form.iter().map(|(name, value)| format!("{}={}", escape(name), escape(value))).collect();
            request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(fields.join("&"));
        }
        self.send(request, call).await
    }

    pub(super) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/api2/json{path}", self.url)).timeout(TIMEOUT)
    }

    pub(super) async fn send<T: DeserializeOwned>(&self, request: RequestBuilder, call: Call) -> Result<T, Error> {
        let result = self.exchange(request).await;
        call.end_with(&result);
        result
    }

    async fn exchange<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Error> {
        if self.is_token_refused.load(Ordering::Relaxed) {
            return Err(Error::Unauthorized);
        }
        let failed = |error: reqwest::Error| match (error.is_connect(), describe(&error.without_url())) {
            (true, reason) => self.verifier.rejection().map_or(Error::Unreachable(reason), Error::Untrusted),
            (false, reason) => Error::NoReply(reason),
        };
        let reply = request.send().await.map_err(failed)?;
        let status = reply.status();
        let phrase = reply.extensions().get::<hyper::ext::ReasonPhrase>();
        let reason = phrase.map(|phrase| String::from_utf8_lossy(phrase.as_bytes()).into_owned());
        let reason = reason.unwrap_or_else(|| status.canonical_reason().unwrap_or_default().to_owned());
        self.is_token_refused.fetch_or(status == 401, Ordering::Relaxed);
        replies::parse(status.as_u16(), &reason, &reply.bytes().await.map_err(failed)?)
    }
}

fn without_token(problem: TokenProblem) -> Diagnostic {
    match problem {
        TokenProblem::Missing => TOKEN.finding("there is no API token for Proxmox").help(format!(
            "create one as root on a Proxmox host:\n  pveum user add ichor@pve\n  pveum user token add ichor@pve ichor\nand \
             give ichor the two fields that this prints:\n  export {TOKEN_VARIABLE}='<full-tokenid>=<value>'"
        )),
        TokenProblem::Malformed => TOKEN
            .finding("the API token is not of the form USER@REALM!NAME=SECRET")
            .help("write it like `ichor@pve!ichor=<value>`; in a shell, put it in single quotes, with no backslash"),
    }
}
