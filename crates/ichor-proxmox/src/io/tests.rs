use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::Error;
use super::replies::{self, Scalar, parse};
use super::tasks::is_success;
use crate::vm::{Options, Properties, drives};

fn data<T: DeserializeOwned>(body: &[u8]) -> T {
    parse(200, "OK", body).unwrap()
}

/// Reads a success as the type that the client asks for at that path.
fn check_success(method: &str, path: &str, body: &[u8], recorded: &Value) {
    let count = recorded.as_array().map_or(0, Vec::len);
    match path.split('?').next().unwrap().rsplit('/').next().unwrap() {
        _ if method != "GET" => assert_eq!(data::<Option<String>>(body).as_deref(), recorded.as_str()),
        "nextid" => assert_eq!(data::<Scalar>(body).number(), Some(100)),
        "permissions" => {
            let all: replies::Permissions = data(body);
            assert_eq!(all.len(), recorded.as_object().unwrap().len());
            assert!(all.values().flat_map(|privileges| privileges.values()).all(Scalar::is_on));
        }
        "storage" => {
            let all: Vec<replies::Storage> = data(body);
            assert_eq!(all.iter().filter(|it| it.active.is_on() && it.avail.number::<u64>().is_some()).count(), count);
        }
        "content" => {
            assert_eq!(data::<Vec<replies::Volume>>(body).iter().filter(|it| it.volid.contains(':')).count(), count)
        }
        "tasks" => assert!(
            data::<Vec<replies::Task>>(body).iter().all(|it| it.endtime.is_none() && it.id.number() == Some(100))
        ),
        "status" => assert_eq!(data::<replies::Task>(body).exitstatus.as_deref(), Some("OK")),
        "resources" => assert_eq!(
            data::<Vec<replies::Resource>>(body).iter().filter_map(|it| it.vmid.number::<u32>()).count(),
            count
        ),
        "pools" => assert_eq!(data::<Vec<replies::Pool>>(body)[0].poolid.to_string(), "lab"),
        "current" => assert_eq!(data::<replies::Status>(body).status, "stopped"),
        "config" => {
            let options: Options = data::<replies::Config>(body).into();
            assert_eq!(options["cores"], "2");
            assert!(drives(&options).filter(|drive| !drive.is_cloud_init()).all(|drive| drive.size().is_some()));
            for (key, value) in &options {
                assert_eq!(Properties::parse(key, value).to_string(), value.trim_start_matches("source="));
            }
        }
        // The client never asks for these.
        "dump" => assert_eq!(data::<Scalar>(body).text().as_deref(), recorded.as_str()),
        other => panic!("no type for {other}"),
    }
}

#[test]
fn every_recorded_reply_is_understood() {
    for version in ["8.4", "9.2"] {
        let Some(file) = ichor_test_support::reference(&format!("data/proxmox/replies-{version}.json")) else { return };
        let exchanges: Vec<Value> = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        assert_eq!(exchanges.len(), 85);
        for exchange in &exchanges {
            let text = |key: &str| exchange[key].as_str().unwrap();
            let body = exchange["body"].as_str().map_or_else(|| exchange["body"].to_string(), str::to_owned);
            let status = u16::try_from(exchange["status"].as_u64().unwrap()).unwrap();
            match parse::<Value>(status, text("reason"), body.as_bytes()) {
                Ok(recorded) => check_success(text("method"), text("path"), body.as_bytes(), &recorded),
                Err(Error::Unauthorized) => assert_eq!(status, 401),
                Err(error) => {
                    assert!(status != 200 && error.says(text("reason")), "{}: {error}", text("case"));
                    for field in exchange["body"]["errors"].as_object().into_iter().flat_map(|errors| errors.keys()) {
                        assert!(error.says(&format!("{field}: ")), "{error}");
                    }
                }
            }
            if exchange["task"].is_object() {
                let task: replies::Task = serde_json::from_value(exchange["task"].clone()).unwrap();
                let has_failed =
                    exchange["log"].as_array().unwrap().last().unwrap().as_str().unwrap().starts_with("TASK ERROR");
                assert_eq!(is_success(&task.exitstatus.unwrap()), !has_failed, "{}", text("case"));
            }
        }
    }
}

#[test]
fn a_page_that_is_not_the_api_is_an_error() {
    assert!(matches!(parse::<replies::Version>(200, "OK", b"<html>"), Err(Error::Unreadable(_))));
    assert!(matches!(parse::<Vec<replies::Resource>>(200, "OK", b"{\"data\":null}"), Err(Error::Unreadable(_))));
    assert!(parse::<Value>(595, "No route to host", b"").unwrap_err().is_outage());
}
