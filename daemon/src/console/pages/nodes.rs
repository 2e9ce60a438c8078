//! The list of nodes, and the page of one node.

use axum::response::Response;
use cfleet_api_types::{EventFilter, Intake, Node, NodeCondition, Scope};
use cfleet_runtime::http::Path;
use cfleet_types::{MIB, Mode};
use maud::{Markup, html};

use super::pools;
use crate::console::forms::{Choice, Form, InputKind, choice, field};
use crate::console::layout::{Content, Section};
use crate::console::view::{Refresh, View};
use crate::console::widgets::{
    Column, Initially, Tone, ago, badge, card, collapsible, dash, facts, joined, link, meter, notice,
    or_dash, second_line, table, text, timeline,
};
use crate::decide::access::NodeAccess;
use crate::service::Result;

pub async fn list(view: View) -> Response {
    let content = async {
        let page = view.service.nodes(&view.caller, view.paging()?).await?;
        let if_empty = html! {
            "No nodes yet. On a coordinator, "
            code { "sudo cfleetd invite" }
            " prints the line to paste on each machine with Docker."
        };
        let rows = table(
            [
                Column::text("Node"),
                Column::text("Status"),
                Column::text("Slots"),
                Column::text("Memory").hidden_on_phones(),
                Column::text("Heartbeat").hidden_on_phones(),
            ],
            &page.items,
            if_empty,
            |node| {
                let labels = node.labels.iter().map(|label| label.as_str());
                let pool = node.pool.as_ref().map(|pool| format!("pool {pool}"));
                let mode_and_labels =
                    joined([node.mode.as_str()].into_iter().chain(pool.as_deref()).chain(labels));
                [
                    html! {
                        (link(format!("/nodes/{}", node.id), &node.name))
                        (second_line(Some(mode_and_labels)))
                    },
                    html! {
                        (status_badge(node))
                        (second_line(node.problem.as_ref().or(node.drain_wait_reason.as_ref())))
                    },
                    slots(node),
                    memory(node).unwrap_or_else(dash),
                    node.last_seen_at.map_or_else(|| text("never"), ago),
                ]
            },
        );
        let fields = html! {
            (field("name", "Name", InputKind::Text).required())
            (field("baseUrl", "URL", InputKind::Text).required().example("https://10.0.0.21:7401"))
            (field("apiSecret", "Its jwt_secret", InputKind::NewPassword).required())
            (choice("mode", "Mode", Mode::ALL.iter().map(Choice::plain)).value(Some(Mode::Mixed)))
            (field("maxInstances", "Slots", InputKind::Integer).example("10"))
            (field("fingerprint", "Fingerprint", InputKind::Text)
                .hint("Needed if its certificate is self-signed"))
        };
        let body = html! {
            (view.rendered_part("list", Refresh::Live, html! {
                section.card { (rows) (view.next_page_link(page.next.as_deref())) }
            }).await)
            (view.part("pools", Refresh::Live, pools::cards(&view)).await)
            (view.part("join-tokens", Refresh::Live, pools::join_tokens(&view)).await)
            @if may_add_and_delete(&view) {
                (pools::new_join_token(&view))
                (collapsible(
                    "Add a node by hand",
                    Initially::Closed,
                    Form::create("/api/nodes").then("/nodes/{id}").fields("Add", fields),
                ))
            }
        };
        Ok(Content::new("Nodes", body))
    };
    view.page(Section::Nodes, content.await).await
}

pub async fn one(view: View, Path(id): Path<String>) -> Response {
    let content = async {
        let node = &view.service.node(&view.caller, id.parse()?).await?;
        let events = async {
            let filter = EventFilter { node_id: Some(node.id), ..Default::default() };
            Ok(card(
                "Events",
                timeline(&view.service.events(&view.caller, &filter, &view.paging()?).await?.items),
            ))
        };
        let body = html! {
            (view.rendered_part("standing", Refresh::Live, summary(node)).await)
            (view.deferred_part("load", load(&view, node)).await)
            (view.part("events", Refresh::Live, events).await)
        };
        Ok(Content::new(format!("Node {}", node.name), body)
            .with_actions(view.rendered_part("actions", Refresh::Live, actions(&view, node)).await))
    };
    view.page(Section::Nodes, content.await).await
}

/// Says what is wrong with the node, if anything.
pub fn problem(node: &Node) -> Option<String> {
    if !node.is_reachable && node.intake != Intake::Revoked {
        return Some("It is unreachable".to_owned());
    }
    let has_strays = !node.stray_containers.is_empty();
    node.problem
        .clone()
        .or_else(|| has_strays.then(|| "It runs containers that there is no record of".to_owned()))
}

fn may_add_and_delete(view: &View) -> bool {
    view.caller.may(Scope::Admin) && view.service.node_access(&view.caller) == NodeAccess::Full
}

fn status_badge(node: &Node) -> Markup {
    let tone = match node.condition() {
        NodeCondition::Ready => Tone::Good,
        NodeCondition::Cordoned | NodeCondition::Draining => Tone::Warn,
        NodeCondition::Ailing | NodeCondition::Unreachable => Tone::Bad,
        NodeCondition::Drained | NodeCondition::Revoked => Tone::Plain,
    };
    badge(tone, node.condition())
}

fn slots(node: &Node) -> Markup {
    meter(
        node.active_instances,
        node.max_instances,
        format!("{} of {}", node.active_instances, node.max_instances),
    )
}

fn memory(node: &Node) -> Option<Markup> {
    node.memory_mib.map(|all| share(node.reserved_mib.into(), all.into()))
}

/// Renders how much of an amount of memory or disk is used.
fn share(used_mib: i64, all_mib: i64) -> Markup {
    meter(used_mib, all_mib, format!("{:.1} of {:.1} GiB", used_mib as f64 / 1024.0, all_mib as f64 / 1024.0))
}

fn summary(node: &Node) -> Markup {
    html! {
        (notice(Tone::Bad, problem(node)))
        section.card {
            (facts([
                ("Status", Some(status_badge(node))),
                ("Slots", Some(slots(node))),
                ("Memory reserved", memory(node)),
                ("Heartbeat", node.last_seen_at.map(ago)),
                ("Mode", Some(text(node.mode))),
                ("Pool", node.pool.as_ref().map(text)),
                ("Labels", (!node.labels.is_empty()).then(|| text(joined(&node.labels)))),
                ("URL", Some(text(&node.base_url))),
                ("Agent", Some(html! { (or_dash(node.agent_version.as_ref())) ", " (node.origin.as_str()) })),
            ]))
        }
    }
}

/// Asks the node's agent for its present load.
async fn load(view: &View, node: &Node) -> Result<Markup> {
    if !node.is_reachable {
        return Ok(html! {});
    }
    let stats = view.service.node_stats(&view.caller, node.id).await?;
    let mib = |bytes: u64| (bytes / MIB as u64).cast_signed();
    let load = facts([
        ("CPU", Some(meter(stats.cpu_percent as i64, 100, format!("{:.0}%", stats.cpu_percent)))),
        ("Memory", Some(share(mib(stats.mem_used_bytes), mib(stats.mem_total_bytes)))),
        ("Disk", Some(share(mib(stats.disk_used_bytes), mib(stats.disk_total_bytes)))),
        ("Market data", Some(text(format!("{} MiB", mib(stats.backtest_data_used_bytes))))),
    ]);
    Ok(card("Load", html! { (load) p { button type="button" data-retry { "Measure again" } } }))
}

fn actions(view: &View, node: &Node) -> Markup {
    let route = format!("/api/nodes/{}", node.id);
    let name = &node.name;
    let act = |action| Form::post(format!("{route}/{action}"));
    html! {
        @if view.caller.may(Scope::Admin) && node.intake != Intake::Revoked {
            @if node.intake == Intake::Open {
                (act("cordon").button("Cordon"))
            } @else {
                (act("uncordon").button("Uncordon"))
            }
            @if node.intake != Intake::Draining {
                (act("drain")
                    .confirming(format!("Drain {name}? Its runs are stopped, and then started elsewhere."))
                    .button("Drain"))
            }
            (act("clean")
                .confirming(format!("Delete the market data on {name} that is not in use?"))
                .button("Clean data"))
        }
        @if may_add_and_delete(view) {
            (Form::delete(&route)
                .then("/nodes")
                .confirming(format!("Delete {name}? If its agent has the join token, it registers anew."))
                .button("Delete"))
        }
    }
}
