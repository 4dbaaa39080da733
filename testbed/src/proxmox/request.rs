//! The wire format: forms, JSON and uploads in, and errors whose text is in the status line out.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tonic::body::Body;

use crate::transport::{self, Response};

pub(super) type Reply = Result<Value, Refusal>;

#[derive(Debug)]
pub(super) struct Refusal {
    pub(super) status: u16,
    pub(super) reason: String,
    /// A string goes as plain text.
    body: Value,
}

impl Refusal {
    pub(super) fn new(status: u16, reason: impl Into<String>) -> Self {
        let reason = reason.into();
        Self { status, body: json!({"data": null, "message": format!("{reason}\n")}), reason }
    }

    pub(super) fn plain(status: u16, reason: &str, body: &str) -> Self {
        Self { status, reason: reason.to_owned(), body: body.into() }
    }

    pub(super) fn parameter(name: &str, problem: impl Into<String>) -> Self {
        let mut refusal = Self::new(400, "Parameter verification failed.");
        refusal.body["errors"] = json!({name: problem.into()});
        refusal
    }

    pub(super) fn unknown(request: &Request) -> Self {
        Self::new(501, format!("Method '{} {}' not implemented", request.method, request.path))
    }
}

/// What a handler dies with.
impl From<String> for Refusal {
    fn from(reason: String) -> Self {
        Self::new(500, reason)
    }
}

#[derive(Clone)]
pub(super) struct Request {
    pub(super) token: String,
    pub(super) method: String,
    pub(super) path: String,
    pub(super) segments: Vec<String>,
    pub(super) parameters: BTreeMap<String, String>,
    pub(super) file: Vec<u8>,
}

impl Request {
    pub(super) fn new(token: &str, method: &str, path_and_query: &str) -> Self {
        let (path, query) = path_and_query.split_once('?').unwrap_or((path_and_query, ""));
        let segments = path.split('/').skip(1).map(|it| percent_decode_str(it).decode_utf8_lossy().into()).collect();
        let (token, method, path) = (token.to_owned(), method.to_owned(), path.to_owned());
        Self { token, method, path, segments, parameters: form(query), file: Vec::new() }
    }

    pub(super) fn parse(token: &str, head: &http::request::Parts, body: &[u8]) -> Result<Self, Refusal> {
        let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let target = head.uri.path_and_query().map_or("", |it| it.as_str());
        let mut request = Self::new(token, head.method.as_str(), target.trim_start_matches("/api2/json"));
        let refuse = |text: &str| Err(Refusal::plain(501, text, text));
        if header("transfer-encoding") == "chunked" {
            return refuse("chunked transfer encoding not supported");
        } else if body.is_empty() {
            return Ok(request);
        } else if !["POST", "PUT"].contains(&request.method.as_str()) {
            return refuse(&format!("Unexpected content for method '{}'", request.method));
        }
        if let Some(boundary) = header("content-type").strip_prefix("multipart/form-data; boundary=") {
            request.read_upload(boundary, body)?;
        } else if body.len() > 64 << 10 {
            return refuse("for data too large");
        } else if header("content-type") == "application/json" {
            let fields: BTreeMap<String, Value> = serde_json::from_slice(body).map_err(|error| error.to_string())?;
            request.parameters.extend(fields.into_iter().map(|(name, value)| match value {
                Value::String(text) => (name, text),
                Value::Bool(on) => (name, u8::from(on).to_string()),
                other => (name, other.to_string()),
            }));
        } else {
            request.parameters.extend(form(&String::from_utf8_lossy(body)));
        }
        Ok(request)
    }

    /// The fields are known only in one order and one spelling, and what follows the file is not read.
    fn read_upload(&mut self, boundary: &str, body: &[u8]) -> Result<(), Refusal> {
        let died = |text: &str| Refusal::plain(500, text, &format!("{text}\n"));
        let delimiter = regex::bytes::Regex::new(&format!(r"(\r\n)?--{}(\r\n|--)", regex::escape(boundary)));
        let mut expected = ["content", "checksum-algorithm", "checksum"].into_iter();
        for part in delimiter.map_err(|error| error.to_string())?.split(body).skip(1) {
            let Some(end) = part.windows(4).position(|window| window == b"\r\n\r\n") else { break };
            let (head, content) = (String::from_utf8_lossy(&part[..end]), &part[end + 4..]);
            let Some(head) = head.strip_prefix("Content-Disposition: form-data; name=\"") else { break };
            let quoted: Vec<&str> = head.split('"').collect();
            match quoted[..] {
                ["filename", "; filename=", name, ..] => {
                    self.parameters.insert("filename".to_owned(), name.to_owned());
                    self.file = content.to_vec();
                    return Ok(());
                }
                [other, "; filename=", ..] => {
                    return Err(died(&format!("wrong field name '{other}' for file upload, expected 'filename'")));
                }
                [name, ..] if expected.any(|it| it == name) => {
                    self.parameters.insert(name.to_owned(), String::from_utf8_lossy(content).into_owned());
                }
                _ => return Err(Refusal::plain(400, "Bad Request", "")),
            }
        }
        Err(died("upload failed"))
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str)
    }

    pub(super) fn need(&self, name: &str) -> Result<&str, Refusal> {
        self.get(name).ok_or_else(|| Refusal::parameter(name, "property is missing and it is not optional"))
    }

    pub(super) fn title(&self) -> String {
        let names = self.parameters.keys().filter(|_| self.method != "GET");
        names.fold(format!("{} /{}", self.method, self.segments.join("/")), |title, name| format!("{title} {name}"))
    }
}

fn form(text: &str) -> BTreeMap<String, String> {
    url::form_urlencoded::parse(text.replace(';', "&").as_bytes()).into_owned().collect()
}

pub(super) fn respond(reply: Reply) -> Response {
    let refusal = match reply {
        // A list of tasks comes with its length.
        Ok(Value::Array(tasks)) if tasks.first().is_some_and(|task| task["upid"].is_string()) => {
            return transport::respond_json(200, &json!({"total": tasks.len(), "data": tasks}));
        }
        Ok(data) => return transport::respond_json(200, &json!({"data": data})),
        Err(refusal) => refusal,
    };
    let mut response = match refusal.body {
        Value::String(text) => transport::respond(refusal.status, "text/plain", Body::new(text)),
        body => transport::respond_json(refusal.status, &body),
    };
    if let Ok(reason) = hyper::ext::ReasonPhrase::try_from(refusal.reason) {
        response.extensions_mut().insert(reason);
    }
    response
}
