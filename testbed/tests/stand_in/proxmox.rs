//! The stand-in Proxmox against the exchanges that were recorded from Proxmox's own API code.

use std::time::Duration;

use ichor_testbed::{Factory, Mode, Proxmox, isolated};
use serde_json::{Value, json};

/// These differ from one run or machine to the next, so only their presence is compared.
const VOLATILE: &str = "avail ctime digest maxdisk meta pid pstart starttime total used used_fraction vmgenid";

fn set_up(version: &str) -> Proxmox {
    let proxmox = Proxmox::start(1, 0, Mode::Light).unwrap();
    proxmox.with(|it| {
        (it.version, it.statistics_interval) = (format!("{version}.1"), Duration::MAX);
        for (name, content) in [("seeds", "iso"), ("vms", "images"), ("local", "iso,import")] {
            it.set_storage(name, "dir", content, 12 << 30);
        }
        it.put_volume("pve1", "vms:9999/vm-9999-pvc-a.raw", 1 << 20, None);
        it.pveum("pveum pool add lab");
        let vms = "Pool.Audit,VM.Allocate,VM.Audit,VM.PowerMgmt,VM.Config.CDROM,VM.Config.CPU,VM.Config.Disk,\
                   VM.Config.HWType,VM.Config.Memory,VM.Config.Network,VM.Config.Options";
        for (path, privileges) in [
            ("/pool/lab", vms),
            ("/storage/vms", "Datastore.AllocateSpace,Datastore.Audit"),
            ("/storage/local", "Datastore.AllocateTemplate,Datastore.Audit"),
            ("/storage/seeds", "Datastore.AllocateTemplate,Datastore.Audit,Datastore.Allocate"),
            ("/sdn/zones/localnetwork/vmbr0", "SDN.Use"),
            ("/nodes/pve1", "Sys.AccessNetwork"),
        ] {
            it.grant("ichor@pve!ci", path, privileges);
        }
    });
    proxmox
}

/// The recording has no file parts. Each case's name says what was sent.
fn upload(case: &str) -> String {
    let field =
        |name: &str, value: &str| format!("--X\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n");
    let file = |part: &str, name: &str| field(&format!("{part}\"; filename=\"{name}"), &"0".repeat(1 << 20));
    let [content, algorithm, sum] =
        [field("content", "iso"), field("checksum-algorithm", "sha256"), field("checksum", "0")];
    let parts = match case {
        "upload" | "upload over existing" => vec![content, file("filename", "seed cp+1.iso")],
        "upload, file part first" => vec![file("filename", "a.iso"), content],
        "upload, wrong part name" => vec![content, file("file", "a.iso")],
        "upload with checksum" => vec![content, algorithm, sum, file("filename", "c.iso")],
        "upload, checksum before algorithm" => vec![content, sum, algorithm, file("filename", "d.iso")],
        "upload, lower-case part header" => {
            vec![(content + &file("filename", "a.iso")).replace("Content-D", "content-d")]
        }
        other => panic!("the recording has a new case: {other}"),
    };
    parts.concat() + "--X--\r\n"
}

async fn send(client: &reqwest::Client, exchange: &Value, path: &str) -> (u16, String, Value) {
    let (case, text) = (exchange["case"].as_str().unwrap(), |name: &str| exchange[name].as_str().unwrap());
    let secret = if case == "wrong secret" { "0" } else { Proxmox::TOKEN.split_once('=').unwrap().1 };
    let request = client.request(text("method").parse().unwrap(), format!("{}/api2/json{path}", Proxmox::URL));
    let request = request.header("authorization", format!("PVEAPIToken={}={secret}", text("token")));
    let mut form = url::form_urlencoded::Serializer::new(String::new());
    for (name, value) in exchange["params"].as_object().into_iter().flatten() {
        let value = value.as_str().map_or(value.to_string(), str::to_owned);
        // The stand-in Image Factory plays the web server that had the image.
        let is_image = name == "url" && value.contains("n.qcow2");
        form.append_pair(name, &if is_image { format!("{}/versions", Factory::URL) } else { value });
    }
    let request = match case {
        "JSON body" => request.json(&exchange["params"]),
        "chunked body" => request.header("transfer-encoding", "chunked").body("vmid=100"),
        _ if path.ends_with("/upload") => {
            request.header("content-type", "multipart/form-data; boundary=X").body(upload(case))
        }
        _ => request.body(form.finish()),
    };
    let reply = request.send().await.unwrap();
    let phrase = reply.extensions().get::<hyper::ext::ReasonPhrase>();
    let phrase = phrase.map(|phrase| String::from_utf8_lossy(phrase.as_bytes()).into_owned());
    let (status, reason) =
        (reply.status().as_u16(), phrase.unwrap_or(reply.status().canonical_reason().unwrap().into()));
    let body = reply.text().await.unwrap();
    (status, reason, serde_json::from_str(&body).unwrap_or(body.into()))
}

fn steady(value: &Value) -> Value {
    match value {
        // Perl's hashes have no order.
        Value::String(text) if text == "import,iso" => json!("iso,import"),
        Value::Array(items) => {
            let mut items: Vec<Value> = items.iter().map(steady).collect();
            items.sort_by_key(|item| item["storage"].to_string());
            items.into()
        }
        // Only version 9 has `memhost`.
        Value::Object(fields) => (fields.iter().filter(|(name, _)| *name != "memhost"))
            .map(|(name, value)| {
                (name, if VOLATILE.split(' ').any(|it| it == name) { json!(0) } else { steady(value) })
            })
            .collect(),
        Value::String(text) => {
            let varying = r"(:[0-9A-F]{8}){3}| at /usr/share/perl5/\S+ line \d+\.|(?i:bc:24:11(:\w\w){3})|[0-9a-f]{40}";
            regex::Regex::new(varying).unwrap().replace_all(text.trim_end(), "").into()
        }
        other => other.clone(),
    }
}

async fn replay(proxmox: &Proxmox, exchanges: &[Value]) -> Vec<String> {
    let ca = reqwest::Certificate::from_pem(proxmox.ca.as_bytes()).unwrap();
    let client = reqwest::Client::builder().tls_certs_only([ca]).no_proxy().pool_max_idle_per_host(0).build().unwrap();
    let (mut differences, mut last_task) = (Vec::new(), String::new());
    for exchange in exchanges {
        let (case, mut path) = (exchange["case"].as_str().unwrap(), exchange["path"].as_str().unwrap().to_owned());
        match case {
            // Version 8 created it, and it was removed outside the recording.
            "create: unknown key" => drop(proxmox.with(|it| it.vms.remove(&102))),
            // The next four requests were sent while this task ran.
            "create" => proxmox.with(|it| it.task_time = Duration::from_secs(5)),
            "task status" => {
                proxmox.with(|it| it.task_time = Duration::ZERO);
                proxmox.wait_for_tasks();
                path = format!("/nodes/pve1/tasks/{last_task}/status");
            }
            "config change while locked" => {
                drop(proxmox.with(|it| it.vm("lab-cp-1").options.insert("lock".into(), "backup".into())))
            }
            "protect" => drop(proxmox.with(|it| it.vm("lab-cp-1").options.remove("lock"))),
            _ => {}
        }
        let (status, reason, body) = send(&client, exchange, &path).await;
        if let Some(upid) = body["data"].as_str().filter(|data| data.starts_with("UPID:")) {
            upid.clone_into(&mut last_task);
        }
        let mut task = Value::Null;
        if exchange["task"].is_object() {
            proxmox.wait_for_tasks();
            task = proxmox.call("GET", &format!("/nodes/pve1/tasks/{last_task}/status"));
        }
        let got = steady(&json!([status, reason, body, task]));
        let recorded = steady(&json!([exchange["status"], exchange["reason"], exchange["body"], exchange["task"]]));
        if got != recorded {
            differences.push(format!("{case}:\n  got      {got}\n  recorded {recorded}"));
        }
    }
    differences
}

#[test]
fn the_stand_in_reproduces_every_recorded_exchange() {
    isolated(|| {
        for version in ["8.4", "9.2"] {
            let Some(file) = ichor_test_support::reference(&format!("data/proxmox/replies-{version}.json")) else {
                return;
            };
            let exchanges: Vec<Value> = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
            let proxmox = set_up(version);
            let differences = tokio::runtime::Runtime::new().unwrap().block_on(replay(&proxmox, &exchanges));
            assert!(differences.is_empty(), "{version}:\n{}", differences.join("\n"));
            assert_eq!(proxmox.take_requests().len(), 85);
            // An unknown path, a missing field, an unknown key, a word for a boolean, and three cloud-init dumps.
            assert_eq!(proxmox.take_misfits().len(), 7);
            assert!(proxmox.with(|it| it.volumes()).contains(&"pve1 vms:9999/vm-9999-pvc-a.raw".to_owned()));
        }
    });
}
