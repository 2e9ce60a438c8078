//! The versions of a cBot stay what their user takes them for.

use cfleet_tests::{Api, Rig, text};
use serde_json::{Value, json};

async fn upload(api: &Api, content: &str) -> Value {
    api.post("/api/cbots", json!({"name": "demo", "content": content})).await.ok()
}

#[tokio::test]
async fn uploading_an_old_file_again_keeps_its_date() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[]).await;
    let first = upload(&api, "b25l").await;
    upload(&api, "dHdv").await;
    assert_eq!(upload(&api, "b25l").await, first);
}

#[tokio::test]
async fn the_console_shows_the_id_that_the_command_line_does_and_its_buttons_choose_that_version() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[]).await;
    api.add_cbot().await;
    let old = api.get("/api/cbots/demo").await.ok()["id"].take();
    upload(&api, "dHdv").await;
    let list = api.get("/cbots").await.text;
    for form in ["/instances/new?cbot=", "/sweeps/new?cbot="] {
        // The old version is the last in the list.
        let query = list.rsplit_once(form).unwrap().1.split('"').next().unwrap();
        let page = api.get(&format!("{form}{query}")).await.text;
        assert!(
            page.contains(&format!("<option value={old} selected")),
            "{form}{query} does not choose {old}"
        );
    }
    assert!(list.contains(&format!(">{}<", &text(&old)[..8])));
}

#[tokio::test]
async fn an_experiment_does_not_move_a_pinned_name() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[]).await;
    api.add_cbot().await;
    let pinned = api.put("/api/cbots/demo/pin", json!({})).await.ok()["id"].take();
    let experiment = upload(&api, "dHdv").await["id"].take();
    let version_of = async |cbot: &str| {
        api.get(&api.act("run", "normal", json!({"cbot": cbot})).await).await.ok()["cbot"]["id"].take()
    };
    assert_eq!(version_of("demo").await, pinned);
    assert_eq!(version_of(&format!("demo@{}", &text(&experiment)[..8])).await, experiment);
    api.delete("/api/cbots/demo/pin").await.ok();
    assert_eq!(version_of("demo").await, pinned);
    upload(&api, "dHdv").await;
    assert_eq!(version_of("demo").await, experiment);
}
