//! Requests for objects of any kind.

use std::collections::BTreeMap;
use std::time::Duration;

use http::Method;
use ichor_spec::Object;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::Setback;
use crate::access::describe;

/// Longer than an admission webhook may take.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(45);
const JSON: &str = "application/json";

pub(super) struct Api {
    client: kube::Client,
    /// In whose name fields are applied.
    manager: &'static str,
    /// What discovery said, by path. None for what is not served.
    discovered: Mutex<BTreeMap<String, Option<Value>>>,
}

/// Where an object is served.
pub(super) struct Place {
    pub(super) api_version: String,
    pub(super) path: String,
}

impl Api {
    pub(super) fn new(client: kube::Client, manager: &'static str) -> Self {
        Self { client, manager, discovered: Mutex::default() }
    }

    /// One that knows nothing yet of the kinds that there are.
    pub(super) fn afresh(&self) -> Self {
        Self::new(self.client.clone(), self.manager)
    }

    /// None if there is no such thing.
    pub(super) async fn get(&self, path: &str) -> Result<Option<Value>, Setback> {
        self.get_as(path, JSON).await
    }

    pub(super) async fn metadata(&self, path: &str) -> Result<Option<Value>, Setback> {
        let object = self.get_as(path, "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json");
        Ok(object.await?.map(|object| object["metadata"].clone()))
    }

    /// The metadata of each object in a collection.
    pub(super) async fn list(&self, path: &str) -> Result<Vec<Value>, Setback> {
        let list =
            self.get_as(path, "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json");
        let list = list.await?.unwrap_or_default();
        Ok(list["items"].as_array().into_iter().flatten().map(|item| item["metadata"].clone()).collect())
    }

    /// Fails if the object has changed since `body` was read.
    pub(super) async fn replace(&self, path: &str, body: &Value) -> Result<(), Setback> {
        self.send(Method::PUT, path, ("content-type", JSON), Some(body)).await.map(drop).map_err(|(_, why)| why)
    }

    /// What the object owns goes in the background. One that is gone already counts as deleted.
    pub(super) async fn delete(&self, path: &str) -> Result<(), Setback> {
        let options =
            serde_json::json!({"kind": "DeleteOptions", "apiVersion": "v1", "propagationPolicy": "Background"});
        match self.send(Method::DELETE, path, ("content-type", JSON), Some(&options)).await {
            Ok(_) | Err((404, _)) => Ok(()),
            Err((_, why)) => Err(why),
        }
    }

    /// Server-side apply, which takes over the fields that others have set. Gives the object as it is afterwards.
    pub(super) async fn apply(&self, place: &Place, object: &Object, dry_run: bool) -> Result<Value, Setback> {
        let mut body = object.body.clone();
        body.set("apiVersion", &place.api_version);
        let dry_run = if dry_run { "&dryRun=All" } else { "" };
        let path = format!("{}?fieldManager={}&force=true&fieldValidation=Strict{dry_run}", place.path, self.manager);
        let header = ("content-type", "application/apply-patch+yaml");
        self.send(Method::PATCH, &path, header, Some(&body.to_json())).await.map_err(|(_, why)| why)
    }

    /// None if its kind is not served. `namespace` is for an object that names none.
    pub(super) async fn place(&self, object: &Object, namespace: &str) -> Result<Option<Place>, Setback> {
        self.place_in(&object.api_version, object, namespace).await
    }

    /// Like [`Api::place`], in whichever version of the object's group serves its kind.
    pub(super) async fn any_place(&self, object: &Object, namespace: &str) -> Result<Option<Place>, Setback> {
        let group = self.discover(format!("/apis/{}", escaped(object.group()))).await?.unwrap_or_default();
        let versions = group["versions"].as_array().into_iter().flatten().filter_map(|it| it["groupVersion"].as_str());
        for api_version in versions.collect::<Vec<_>>() {
            if let Some(place) = self.place_in(api_version, object, namespace).await? {
                return Ok(Some(place));
            }
        }
        Ok(None)
    }

    async fn place_in(&self, api_version: &str, object: &Object, namespace: &str) -> Result<Option<Place>, Setback> {
        let root = match api_version.split_once('/') {
            Some((group, version)) => format!("/apis/{}/{}", escaped(group), escaped(version)),
            None => format!("/api/{}", escaped(api_version)),
        };
        let served = self.discover(root.clone()).await?.unwrap_or_default();
        let mut resources = served["resources"].as_array().into_iter().flatten();
        Ok(resources.find_map(|resource| {
            let plural = resource["name"].as_str().filter(|it| !it.contains('/') && resource["kind"] == object.kind)?;
            let namespace = escaped(object.namespace.as_deref().unwrap_or(namespace));
            let scope = if resource["namespaced"] == true { format!("/namespaces/{namespace}") } else { String::new() };
            let path = format!("{root}{scope}/{plural}/{}", escaped(&object.name));
            Some(Place { api_version: api_version.to_owned(), path })
        }))
    }

    async fn discover(&self, path: String) -> Result<Option<Value>, Setback> {
        let mut discovered = self.discovered.lock().await;
        if let Some(known) = discovered.get(&path) {
            return Ok(known.clone());
        }
        let answer = self.get(&path).await?;
        discovered.insert(path, answer.clone());
        Ok(answer)
    }

    async fn get_as(&self, path: &str, accept: &str) -> Result<Option<Value>, Setback> {
        match self.send(Method::GET, path, ("accept", accept), None).await {
            Ok(value) => Ok(Some(value)),
            Err((404, _)) => Ok(None),
            Err((_, why)) => Err(why),
        }
    }

    /// An error has the HTTP status, or 0.
    async fn send(
        &self,
        method: Method,
        path: &str,
        (header, value): (&str, &str),
        body: Option<&Value>,
    ) -> Result<Value, (u16, Setback)> {
        let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
        let request = http::Request::builder().method(method).uri(path).header(header, value).body(body);
        let request = request.map_err(|error| (0, Setback::lasting(error.to_string())))?;
        match timeout(REQUEST_TIMEOUT, self.client.request::<Value>(request)).await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(kube::Error::Api(status))) => Err(match status.code {
                code @ (409 | 429 | 502..=504) => (code, Setback::passing(status.message)),
                code => (code, Setback::judged(status.message)),
            }),
            Ok(Err(error)) => Err((0, Setback::passing(describe(&error)))),
            Err(_) => Err((0, Setback::passing("the Kubernetes API did not answer in time"))),
        }
    }
}

/// As one segment of a path.
fn escaped(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'.' | b'_' | b':' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(escape).collect()
}
