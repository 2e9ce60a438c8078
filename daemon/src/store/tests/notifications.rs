//! Which events notify, and how notifications reach webhooks.

use std::time::Duration;

use cfleet_api_types::{EventKind, Role, WebhookId};
use serde_json::json;

use super::fixture::Fixture;
use super::observer::Observer;
use super::sample_data::{FIRST_PAGE, HOUR, add_user, from_json};
use crate::store::events::kind_columns;
use crate::store::migrate::MIGRATIONS;
use crate::store::{EventReader, Store};

/// The last schema version whose triggers named the kinds that notify.
const VERSION_WITH_FIXED_RULES: usize = 10;

/// Every kind that existed at [`VERSION_WITH_FIXED_RULES`]. Kinds that are added later do not belong here.
const KINDS_WITH_FIXED_RULES: &str = "
    node.registered node.offline node.online node.reenrolled node.cordoned node.draining node.uncordoned
    node.secretRotated node.revoked node.deleted node.ailing node.recovered cluster.held cluster.resumed
    instance.queued instance.starting instance.running instance.stopping instance.completed instance.stopped
    instance.failed instance.note instance.reclaimed instance.unhealthy instance.healthy instance.restarting
    instance.ended instance.unknown instance.waiting instance.crashing instance.alert instance.warning
    sweep.running sweep.paused sweep.completed sweep.cancelled
    copy.changed copy.inDoubt copy.closeRefused copy.warning copy.lockedOut copy.refreshFailed copy.nameShared
    copy.unhosted copy.mismatch copy.unreadable copy.recovered webhook.test storage.full other";

/// Adds everything that decides whether an event notifies. Each id is the digest of a name, and so is always the same.
const ADD_SUBJECTS: &str = "
    insert into users (id, email, password_hash, role) values (md5('user')::uuid, 'ann', '', 'user');
    insert into sweeps (id, user_id, sealed_blueprint, candidates, pause_reason)
    select md5(name)::uuid, md5('user')::uuid, '', 1, pause_reason
    from (values ('paused by a person', null), ('paused by itself', 'A reason')) sweeps (name, pause_reason);
    insert into instances (id, user_id, kind, image, needs, policy, lane, sweep_id, is_internal)
    select md5(name)::uuid, md5('user')::uuid, 'run', '', '{}', '{}', '', md5(sweep)::uuid, name = 'internal'
    from (values ('plain', null), ('member', 'paused by itself'), ('internal', null)) instances (name, sweep)";

/// Writes an event of each kind about each combination of subjects. Returns those that notify, each with its topic.
async fn notifying_events(observer: &Observer) -> Vec<String> {
    let columns = |word: &str| json!(kind_columns(word.parse().unwrap()));
    let kinds = json!(Vec::from_iter(KINDS_WITH_FIXED_RULES.split_whitespace().map(columns)));
    observer
        .run(&format!(
            "begin;
             {ADD_SUBJECTS};
             insert into events (kind, exact_kind, message, node_id, instance_id, sweep_id)
             select kind->>0, kind->>1, row(kind, node, instance, sweep)::text,
                    md5(node)::uuid, md5(instance)::uuid, md5(sweep)::uuid
             from jsonb_array_elements('{kinds}') kind,
                  unnest(array[null, 'node']) node,
                  unnest(array[null, 'plain', 'member', 'internal']) instance,
                  unnest(array[null, 'paused by a person', 'paused by itself']) sweep"
        ))
        .await;
    let notifying = observer
        .column("select concat(message, topic) from news join events on id = event_id order by 1")
        .await;
    observer.run("rollback").await;
    notifying
}

async fn restart_replica(fixture: &Fixture) {
    Store::open(&fixture.settings.database, &fixture.settings.secret_keys, None).await.unwrap();
}

#[tokio::test]
async fn the_rules_in_rust_notify_of_the_same_events_as_the_earlier_triggers() {
    let fixture = Fixture::start().await;
    let observer = Observer::connect(&fixture.settings).await;
    observer.run("create schema earlier; set search_path = earlier").await;
    for migration in &MIGRATIONS[..VERSION_WITH_FIXED_RULES] {
        observer.run(migration.sql).await;
    }
    let expected = notifying_events(&observer).await;
    // 31 kinds notify, in 12 combinations each. `sweep.paused` does not in the 4 with a sweep that a person paused.
    assert_eq!(expected.len(), 31 * 12 - 4);

    observer.run(MIGRATIONS[VERSION_WITH_FIXED_RULES].sql).await;
    assert_eq!(notifying_events(&observer).await, expected, "before any replica has stored its rules");

    observer.run("reset search_path; delete from notification_rules").await;
    assert!(notifying_events(&observer).await.is_empty());
    restart_replica(&fixture).await;
    assert_eq!(notifying_events(&observer).await, expected, "by the rules that a replica has stored");
}

#[tokio::test]
async fn a_replica_replaces_the_rules_of_earlier_releases_and_keeps_those_of_later_ones() {
    let fixture = Fixture::start().await;
    let observer = Observer::connect(&fixture.settings).await;
    observer
        .run(
            "update notification_rules set notifies = true, release = '{0,1,9}' where kind = 'cluster.held';
             update notification_rules set notifies = true, release = '{999,0,0}' where kind = 'cluster.resumed';
             insert into notification_rules values ('cluster.novel', true, false, null, null, '{999,0,0}')",
        )
        .await;
    restart_replica(&fixture).await;
    observer
        .run(
            "insert into events (kind, exact_kind, message)
             values ('cluster.held', null, 'earlier'), ('cluster.resumed', null, 'changed later'),
                    ('cluster.held', 'cluster.novel', 'added later')",
        )
        .await;
    let notifying: Vec<String> =
        observer.column("select message from news join events on id = event_id order by id").await;
    assert_eq!(notifying, ["changed later", "added later"]);
}

#[tokio::test]
async fn an_event_notifies_once_and_one_replica_at_a_time_delivers_it() {
    let Fixture { store, settings, .. } = &Fixture::start().await;
    let observer = Observer::connect(settings).await;
    let admin = add_user(store, Role::Admin).await.id;
    let webhook = WebhookId::random();
    let new = from_json(json!({"name": "desk", "format": "json", "url": "https://example.com/hook"}));
    assert!(store.add_webhook(admin, webhook, &new, "example.com", 1).await.unwrap().is_some());
    assert!(store.add_webhook(admin, WebhookId::random(), &new, "example.com", 1).await.unwrap().is_none());

    observer
        .run("insert into events (kind, message, node_id) values ('node.offline', 'Gone', gen_random_uuid())")
        .await;
    assert!(store.notifier_work().await.unwrap().has_pending_events);
    let create = async || store.create_notifications(HOUR, &[Role::Admin]).await.unwrap();
    observer.overlap("notifications", create(), create()).await.unwrap();
    assert_eq!(store.unread_notifications(admin, 10).await.unwrap(), 1);
    store.queue_test(webhook).await.unwrap();

    let claim = async || store.claim_deliveries(None, HOUR).await.unwrap();
    let (first, second) = observer.overlap("outbox", claim(), claim()).await.unwrap();
    assert_eq!(first.len(), 1);
    assert_eq!(first[0].notification.message, "Gone");
    assert!(second.is_empty());
    assert!(claim().await.is_empty(), "a webhook was claimed while another claim lasted");

    // The claim lapses, and another replica makes one. The first replica's failure must then change nothing.
    observer.run("update outbox set due_at = now()").await;
    let again = claim().await;
    store.settle_delivery(&first[0], Some("It is down"), Some(Duration::ZERO)).await.unwrap();
    assert!(claim().await.is_empty(), "a lapsed claim cut a later one short");

    store.settle_delivery(&again[0], None, None).await.unwrap();
    assert_eq!(store.webhooks(admin, Some(webhook), FIRST_PAGE).await.unwrap().items[0].pending, 1);
    let next = store.claim_deliveries(Some(webhook), HOUR).await.unwrap();
    assert_eq!(next[0].notification.kind, EventKind::WebhookTest);
    store.delete_webhook(webhook).await.unwrap();

    let latest = store.notifications(admin, FIRST_PAGE).await.unwrap().items[0].id;
    store.mark_read(admin, latest).await.unwrap();
    assert_eq!(store.unread_notifications(admin, 10).await.unwrap(), 0);
}

#[tokio::test]
async fn a_wait_and_a_note_are_each_recorded_once() {
    let Fixture { store, settings, .. } = &Fixture::start().await;
    let observer = Observer::connect(settings).await;
    observer.run(ADD_SUBJECTS).await;
    observer
        .run(
            "insert into events (kind, message, instance_id) values ('instance.queued', '', md5('plain')::uuid);
             insert into nodes (id, name, origin, base_url, mode, max_instances, sealed_secret)
             values (md5('node')::uuid, 'node', '', '', '', 1, '');
             insert into attempts (id, instance_id, number, node_id, is_fenced, check_at, reserved_mib, is_run)
             values (gen_random_uuid(), md5('plain')::uuid, 0, md5('node')::uuid, false, now(), 0, true)",
        )
        .await;
    let run = store.waiting_runs(Duration::ZERO).await.unwrap().remove(0);
    let report = async || store.report_wait(&run, "It waits").await.unwrap();
    observer.overlap("events", report(), report()).await.unwrap();
    assert!(store.waiting_runs(Duration::ZERO).await.unwrap().is_empty());
    let filter = from_json(json!({"kind": "instance.waiting", "instanceId": run.id}));
    let reader =
        EventReader { user: run.user_id, with_cluster: false, with_nodes: false, has_exact_kinds: true };
    assert_eq!(store.events(reader, &filter, FIRST_PAGE).await.unwrap().items.len(), 1);

    let attempt = observer.value("select id from attempts").await;
    let log =
        async || store.add_event_once(attempt, EventKind::InstanceWarning, "Of the attempt").await.unwrap();
    observer.overlap("events", log(), log()).await.unwrap();
    store.add_warnings(run.id, &["Of the instance".into()]).await.unwrap();
    assert_eq!(store.warnings_of_attempts(&[run.id]).await.unwrap(), [(run.id, "Of the attempt".into())]);
    assert_eq!(observer.events(EventKind::InstanceWarning).await.len(), 2);
}
