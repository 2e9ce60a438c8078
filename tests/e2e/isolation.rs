//! One user cannot hurt the others.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cfleet_tests::bench::Usage;
use cfleet_tests::{Api, BUSYBOX, OWNER, PASSWORD, Process, Reply, Rig, items, text, until};
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::SingleNode;
use crate::command_line::{cfleet, logged_in};

const MIB: usize = 1 << 20;

#[track_caller]
fn assert_has_stayed_small(replica: &Process) {
    let peak = Usage::of(&[replica.id()]).peak_mib;
    println!("the coordinator's peak was {peak:.0} MiB");
    assert!(peak < 256.0, "the coordinator took {peak:.0} MiB");
}

/// Sends a request's head and `body`, which may be less than the `length` that the head announces.
async fn begin(api: &Api, request: &str, length: usize, body: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(api.url.trim_start_matches("http://")).await.unwrap();
    let head = format!(
        "{request} HTTP/1.1\r\nhost: test\r\nauthorization: Bearer {}\r\ncontent-type: application/json\r\n\
         content-length: {length}\r\n\r\n",
        api.token
    );
    stream.write_all(&[head.as_bytes(), body].concat()).await.ok();
    stream
}

fn random_file(mib: usize) -> String {
    let mut bytes = vec![0; mib * MIB];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    BASE64_STANDARD.encode(bytes)
}

#[tokio::test]
async fn a_huge_json_array_is_refused_without_being_kept_in_memory() {
    let rig = Rig::new().await;
    let (replica, api) = rig.replica(&[]).await;
    for role in ["viewer", "user"] {
        let caller = api.add_user(role, role).await;
        for item in ["\"\",", "[],"] {
            let body =
                format!(r#"{{"kind":"backtest","image":"a/b","args":[{}""]}}"#, item.repeat(20_000_000));
            let request =
                caller.request(Method::POST, "/api/instances").header("content-type", "application/json");
            // The coordinator may close the connection before it has all been sent.
            let status = Reply::to(request.body(body)).await.map_or(400, |reply| reply.status);
            assert!((400..500).contains(&status), "{status}");
        }
    }
    assert_has_stayed_small(&replica);
}

#[tokio::test]
async fn logins_that_hang_up_are_hashed_one_at_a_time() {
    let rig = Rig::new().await;
    let (replica, api) = rig.replica(&[]).await;
    let log_in = async |number| {
        let body =
            json!({"email": format!("{number}@example.com"), "password": "not a password"}).to_string();
        begin(&api, "POST /api/auth/token", body.len(), body.as_bytes()).await
    };
    for number in 0..29 {
        let _login = log_in(number).await;
        // By the time that these have been answered, the login has got as far as its hashing.
        for _ in 0..2 {
            api.get("/api/auth/me").await.ok();
        }
    }
    until("a login works", async || {
        api.post("/api/auth/token", json!({"email": OWNER, "password": PASSWORD})).await.status == 200
    })
    .await;
    assert_has_stayed_small(&replica);
}

#[tokio::test]
async fn bodies_that_arrive_slowly_take_no_memory_and_delay_no_other_user() {
    let rig = Rig::new().await;
    let (replica, api) = rig.replica(&[]).await;
    let other = api.add_user("other", "user").await;
    let most = format!("{{\"name\": \"{}", "x".repeat(MIB - 100));
    let mut dripping = Vec::new();
    for _ in 0..300 {
        let sent = begin(&api, "POST /api/tokens", MIB, most.as_bytes());
        dripping.extend(tokio::time::timeout(std::time::Duration::from_millis(200), sent).await);
    }
    other.post("/api/cbots", json!({"name": "large", "content": random_file(2)})).await.ok();
    assert!(!dripping.is_empty());
    assert_has_stayed_small(&replica);
}

#[tokio::test]
async fn downloads_that_stall_take_no_memory() {
    let SingleNode { api, replica, .. } = &SingleNode::start(&[], &[]).await;
    let route =
        api.submit("backtest", "head -c 30000000 /dev/urandom >/mnt/work/report.json", json!({})).await;
    api.until_state(&route, "completed").await;
    let request = format!("GET {route}/report.json");
    let mut stalled = Vec::new();
    for _ in 0..15 {
        let mut download = begin(api, &request, 0, &[]).await;
        download.read_exact(&mut [0; 1000]).await.unwrap();
        stalled.push(download);
    }
    let whole = api.request(Method::GET, &format!("{route}/report.json")).send().await.unwrap();
    assert_eq!(whole.bytes().await.unwrap().len(), 30_000_000);
    assert_has_stayed_small(replica);
}

#[tokio::test]
async fn large_files_are_taken_and_sent_a_few_at_a_time() {
    let rig = Rig::new().await;
    let (replica, api) = rig.replica(&[]).await;
    let args = ["sh", "-c", "wc -c </mnt/work/large"];
    let body =
        json!({"kind": "backtest", "image": BUSYBOX, "args": args, "files": {"large": random_file(30)}});
    let body = axum::body::Bytes::from(body.to_string());
    let submit = async |()| {
        let reply = Reply::to(api.request(Method::POST, "/api/instances").body(body.clone())).await.unwrap();
        format!("/api/instances/{}", text(&reply.ok()["id"]))
    };
    let routes = join_all([(); 10].map(submit)).await;
    let _agent = rig.agent("n1", &api, &[]).await;
    for count in 1..=routes.len() {
        until("one more has completed", async || {
            api.all("/api/instances", "state=completed").await.len() >= count
        })
        .await;
    }
    for route in routes {
        assert_eq!(api.log(&route).await, format!("{}\n", 30 * MIB));
    }
    assert_has_stayed_small(&replica);
}

#[tokio::test]
async fn a_run_that_waits_to_restart_counts_against_its_users_limit() {
    let SingleNode { api, .. } = &SingleNode::start(&[("queue.max_runs_per_user", "1")], &[]).await;
    let pausing = api.submit("run", "exit 1", json!({"restart": {"limit": 1, "delay": "1h"}})).await;
    api.once(&pausing, "has crashed", |run| run["attempts"][0]["state"] == "failed").await;
    let second = api.submit("run", "sleep 999", json!({})).await;
    api.until_state(&api.submit("backtest", "true", json!({})).await, "completed").await;
    let second = api.get(&second).await.ok();
    assert!(second["waitReason"].to_string().contains("queue.max_runs_per_user"), "{second:#}");
}

/// This measures how much the placer reads from Postgres, which is steadier than the time that it takes.
#[tokio::test]
async fn backtests_that_no_node_has_the_labels_for_are_not_read_when_a_run_is_placed() {
    let rig = Rig::new().await;
    let database = rig.proxy(rig.postgres.address).await;
    let url = cfleet_tests::Postgres::url_via(&[database.address]);
    let (_replica, api) = rig.replica(&[("database.url", &url)]).await;
    let _agent = rig.agent("n1", &api, &[]).await;
    api.submit("backtest", "true", json!({"labels": ["label-0"]})).await;
    let multiply = "
        insert into instances (id, user_id, kind, image, policy, needs, labels, lane)
        select gen_random_uuid(), user_id, kind, image, policy, needs, array['label-' || n], sha256(n::text::bytea)
        from instances, generate_series(1, 10000) n";
    rig.postgres.query(multiply).await;

    let before = database.bytes_replied();
    api.run_bot(json!({})).await;
    let read = database.bytes_replied() - before;
    assert!(read < MIB, "{read} bytes");
}

#[tokio::test]
async fn a_full_quota_refuses_backtests_and_uploads_but_never_a_run_until_room_is_made() {
    let SingleNode { api, rig, .. } = &logged_in(&[("storage.max_user_mib", "1")], &[]).await;
    let large =
        api.submit("backtest", "head -c 2000000 /dev/urandom >/mnt/work/report.json", json!({})).await;
    api.until_state(&large, "completed").await;
    let backtest = json!({"kind": "backtest", "image": BUSYBOX, "args": ["true"]});
    api.post("/api/instances", backtest.clone()).await.assert_refused(409, "storage.max_user_mib");
    api.post("/api/cbots", json!({"name": "new", "content": "aGk="})).await.assert_refused(409, "quota");
    api.run_bot(json!({})).await;
    api.add_user("other", "user").await.post("/api/instances", backtest.clone()).await.ok();

    assert!(cfleet(rig, "storage", "").await.ok().contains("1.00 MiB"));
    assert!(cfleet(rig, "storage clear --older-than 0s", "").await.err.contains("--yes"));
    until("it is cleaned up", async || {
        items(&api.get(&large).await.ok()["attempts"])[0]["container"] == "removed"
    })
    .await;
    cfleet(rig, "storage clear --older-than 0s --yes", "").await.ok();
    let id = api.post("/api/instances", backtest).await.ok()["id"].take();
    api.until_state(&format!("/api/instances/{}", text(&id)), "completed").await;
}
