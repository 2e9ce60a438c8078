//! Sends made-up requests to every route, from the OpenAPI document.

use cfleet_tests::{shell, tool};
use serde_json::json;

use crate::populated::Populated;

/// The routes that take an address are left out, so that nothing made up is called.
#[tokio::test]
async fn schemathesis_finds_no_server_error() {
    let cluster = Populated::start(&[]).await;
    let Populated { api, rig, .. } = &cluster;
    // Made-up instances must not run, nor may made-up requests end the hold or the login.
    api.post("/api/cluster/hold", json!({})).await.ok();
    let excluded = [
        "add_node",
        "add_webhook",
        "resume",
        "log_out",
        "close_session",
        "inspect_cbot",
        "require_second_factor",
    ];
    let excluded = String::from_iter(excluded.map(|id| format!(" --exclude-operation-id {id}")));
    let examples = std::env::var("EXAMPLES").unwrap_or("10".into());
    let mut settings = String::new();
    for (list, id) in cluster.ids.as_object().unwrap().iter().filter(|(list, _)| {
        !["members", "journal", "parameter-sets", "destinations"].contains(&list.as_str())
    }) {
        settings += &format!(
            "[[operations]]\ninclude-path-regex = '/{list}/'\nexclude-method = 'DELETE'\nparameters = {{ id = {id} }}\n"
        );
    }
    std::fs::write(rig.path("schemathesis.toml"), settings).unwrap();
    let report = shell(&format!(
        "cd {}; {}/bin/schemathesis run {}/api/openapi.json --header 'Authorization: Bearer {}' \
         --checks not_a_server_error --phases fuzzing --max-examples {examples} --seed 1 --no-color \
         --no-shrink --warnings off{excluded} >report || {{ cat report >&2; exit 1; }}; cat report",
        rig.path("").display(),
        tool("clients").display(),
        api.url,
        api.token
    ))
    .await;
    println!("{report}");
    assert!(report.contains("No issues found") && !cluster.replica.log().contains("panicked"));
    api.get("/api/auth/me").await.ok();
}
