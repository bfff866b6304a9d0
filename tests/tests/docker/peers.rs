//! What dockerd reaches outside the guest: a registry with SPDK's image, and a log collector.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::symlink;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use serde_json::{Value, json};
use spdk_agent_tests::package::repository;
use spdk_agent_tests::qemu::link::GATEWAY;
use spdk_agent_tests::{Sandbox, run};

/// Without a tag, which means `latest`.
pub const SPDK_IMAGE: &str = "198.51.100.1:5001/spdk";
/// The image is a few links into this copy of the guest's `/usr`, so that a pull is quick.
pub const USR_FOR_CONTAINERS: &str = "/mnt/ramdisk/usr";
const MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";

pub fn serve_registry(sandbox: &Sandbox) {
    let (pages, registry) = (image(sandbox), TcpListener::bind((GATEWAY, 5001)).unwrap());
    thread::spawn(move || {
        for stream in registry.incoming().flatten() {
            // dockerd tries TLS first, and hangs up when it likes.
            let _ = answer(&stream, &pages);
        }
    });
}

fn answer(mut stream: &TcpStream, pages: &HashMap<String, Vec<u8>>) -> std::io::Result<()> {
    let mut reader = BufReader::new(stream);
    if !reader.fill_buf()?.first().is_some_and(u8::is_ascii_uppercase) {
        return stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
    }
    let head = Vec::from_iter(reader.lines().map_while(Result::ok).take_while(|it| !it.is_empty()));
    let page = pages.get(head[0].split(' ').nth(1).unwrap());
    let (status, body) = page.map_or(("404 Not Found", &b"{}"[..]), |page| ("200 OK", page));
    let fields =
        format!("Content-Type: {MANIFEST}\r\nContent-Length: {}\r\nConnection: close", body.len());
    write!(stream, "HTTP/1.1 {status}\r\n{fields}\r\n\r\n")?;
    stream.write_all(if head[0].starts_with("HEAD") { &[] } else { body })
}

/// The registry's pages, by path.
fn image(sandbox: &Sandbox) -> HashMap<String, Vec<u8>> {
    run(sandbox
        .command("cp")
        .arg("-r")
        .arg(repository("tests/fixtures/docker/image"))
        .arg("image"))
    .success();
    let launcher = repository("tests/fixtures/worker/spdk/run_distr_with_ssd.sh");
    run(sandbox.command("install").args(["-D", "-t", "image/root/scripts"]).arg(launcher))
        .success();
    let links = [
        ("usr", USR_FOR_CONTAINERS),
        ("lib64", "usr/lib64"),
        ("bin/sh", "/usr/bin/bash"),
        ("lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu"),
    ];
    for (link, target) in links.map(|(link, target)| (sandbox.path("image").join(link), target)) {
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        symlink(target, link).unwrap();
    }
    run(sandbox.command("tar").args(["-cf", "layer", "-C", "image", "."])).success();

    let mut pages = HashMap::from([("/v2/".to_owned(), b"{}".to_vec())]);
    let mut publish = |folder: &str, kind: &str, bytes: Vec<u8>| -> Value {
        let sum = run(sandbox.command("sha256sum").arg(sandbox.write("blob", &bytes))).success();
        let (digest, size) = (format!("sha256:{}", &sum[..64]), bytes.len());
        pages.insert(format!("/v2/spdk/{folder}/{digest}"), bytes);
        json!({"mediaType": format!("application/vnd.docker.{kind}"), "size": size, "digest": digest})
    };
    let layer = publish("blobs", "image.rootfs.diff.tar", fs::read(sandbox.path("layer")).unwrap());
    let config = json!({
        "architecture": "amd64", "os": "linux", "config": {"Env": ["PATH=/opt:/usr/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    });
    let config = publish("blobs", "container.image.v1+json", config.to_string().into());
    let manifest =
        json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [layer]});
    publish("manifests", "", manifest.to_string().into());
    pages.insert("/v2/spdk/manifests/latest".into(), manifest.to_string().into());
    pages
}

/// Returns the GELF messages that have come so far.
pub fn collect_logs() -> Arc<Mutex<String>> {
    let (messages, collector) =
        (Arc::<Mutex<String>>::default(), TcpListener::bind((GATEWAY, 12202)).unwrap());
    let all = messages.clone();
    thread::spawn(move || {
        for stream in collector.incoming().flatten() {
            let messages = messages.clone();
            thread::spawn(move || {
                for message in BufReader::new(stream).split(0).map_while(Result::ok) {
                    messages.lock().unwrap().push_str(&String::from_utf8_lossy(&message));
                }
            });
        }
    });
    all
}
